#pragma once

#include "kernels/cases/cases.h"

/// Cases of real numbers. Small integers survive any rounding, so they cannot tell whether a kernel keeps the
/// bits that it should.
namespace ortrain::cases {

/// The largest relative error of one rounding to the type.
double unit_roundoff(DType dtype);

/// Fills the float inputs with numbers that use all their type's bits, and bounds each
/// output's error. The bounds are the worst case of the arithmetic, and hold for sums in any order. They grow
/// with the square of a sum's length, so only sums of up to a few hundred terms show a lost bit.
Cases with_rounding_bounds(Cases cases);

}  // namespace ortrain::cases
