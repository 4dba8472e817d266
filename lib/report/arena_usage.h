#pragma once

#include "memory/plan.h"

namespace ortrain {

/// What the arena holds of one kind of buffer.
struct KindUsage {
    BufferKind kind = BufferKind::Activation;
    int64_t buffers = 0;
    int64_t bytes = 0;       ///< as if none shared a place
    int64_t peak_bytes = 0;  ///< live at the plan's peak
};

/// In aligned sizes, for the kinds that the plan has.
std::vector<KindUsage> usage_by_kind(const Plan& plan);

/// The largest first.
std::vector<Block> live_at_peak(const Plan& plan);

}  // namespace ortrain
