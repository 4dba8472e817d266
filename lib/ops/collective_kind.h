#pragma once

#include <cstdint>

namespace ortrain {

/// What ranks do together with an array that each has.
enum class CollectiveKind : uint8_t {
    AllReduce,      ///< each gets the sum
    ReduceScatter,  ///< rank r gets the r-th of equal shares of the sum
    AllGather,      ///< each gets all the shares, in the order of the ranks
};

}  // namespace ortrain
