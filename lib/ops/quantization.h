#pragma once

#include <cstdint>

namespace ortrain {

/// How a matrix is stored as small integers: each element is (code - zero point) * scale, with one scale and
/// one zero point for each block. A row of codes narrower than a byte is packed, the lowest bits first.
struct Quantization {
    int bits = 8;
    int64_t columns = 0;  ///< of the matrix. A row of codes may go on beyond them
    int64_t block_rows = 1;
    int64_t block_columns = 1;

    bool operator==(const Quantization&) const = default;
};

}  // namespace ortrain
