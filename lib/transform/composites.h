#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The values, with composites that an exporter spelled out in small operators put back together.
/// Do this before differentiating: their backward patterns are far harder to match.
Values recognize_composites(Inputs values);

/// One of them: an op::Attention, or a reshape of one, that equals the value. Else no value.
Value recognize_attention(Value y);

}  // namespace ortrain
