#pragma once

#include "graph/graph.h"

namespace ortrain {

/// What the frozen layers behind the results hand to the rest: values that are the same for an example in
/// every step, and that lie example by example. None unless they are a good part of the work.
///
/// Shapes are concrete. The `data` are the op::Inputs that hold so many examples, and `changes` says whether
/// training changes an op::Parameter.
Values frozen_outputs(Inputs results, Inputs data, int64_t examples,
                      const std::function<bool(Value)>& changes);

}  // namespace ortrain
