#pragma once

#include "program/kernel.h"

/// A Map does the same whatever the order of its axes, and however they are split or joined.
namespace ortrain {

/// The outputs, and then the inputs.
std::vector<View> operands_of(const Kernel& kernel);

/// The kernel on those operands, under a shape that they can all be split into.
Kernel with_operands(Kernel kernel, const std::vector<View>& operands, const Extents& shape);

/// The operands with the fewest axes, permuted so that `anchor`, which is one of them, is row-major.
std::vector<View> walking(std::vector<View> operands, const View& anchor);

/// The coarsest shape that both can be split into: [6, 4] and [2, 12] give [2, 3, 4].
std::optional<Extents> common_split(const Extents& a, const Extents& b);

}  // namespace ortrain
