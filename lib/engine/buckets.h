#pragma once

#include "engine/program_cache.h"

namespace ortrain {

/// One call that ranks make together in each step.
struct Bucket {
    CollectiveKind kind = CollectiveKind::AllReduce;
    int64_t tensors = 0;
    int64_t bytes = 0;  ///< of the whole array
    int start = 0;      ///< under way during the kernels [start, end) of the plan
    int end = 0;
};

/// "all-reduce"
inline std::string_view format_as(CollectiveKind kind) {
    constexpr std::array<std::string_view, 3> names{"all-reduce", "reduce-scatter", "all-gather"};
    return names[static_cast<size_t>(kind)];
}

std::vector<Bucket> buckets_of(const ProgramCache& programs);

/// By each rank, where the library passes the arrays round a ring.
int64_t bytes_sent(std::span<const Bucket> buckets, int ranks);

}  // namespace ortrain
