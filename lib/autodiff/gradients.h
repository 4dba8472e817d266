#pragma once

#include "graph/graph.h"

namespace ortrain {

/// Reverse-mode autodiff. Given the gradient of each result as its seed, builds the gradient of each value in
/// `wrt`, in that value's type and shape. Where none reaches one, its entry is "no value".
///
/// Only nodes between `wrt` and the results are visited. New nodes take their forward node's origin.
/// To reach a node whose operator lacks a gradient rule is an Error.
Gradients gradients(Inputs results, Inputs seeds, Inputs wrt);

/// The gradients of a scalar loss.
Gradients gradients(Value loss, Inputs wrt);

}  // namespace ortrain
