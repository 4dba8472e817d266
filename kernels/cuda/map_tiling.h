#pragma once

#include <vector>

#include "program/kernel.h"

namespace ortrain::cuda {

/// How a Map's elements are dealt out to threads.
///
/// An item is `width` neighbours along the last axis. Items are counted along the axes that are kept, and
/// along those that are reduced. A block takes `places` kept items, with `lanes` threads for each that share
/// its reduced items, and so do `splits` blocks where there would be too few to fill the GPU.
struct MapTiling {
    std::vector<View> views;  ///< inputs and then outputs, with the fewest axes and the nearest one last
    std::vector<bool> is_reduced;
    int64_t width = 1;

    int64_t kept_items = 1;
    int64_t reduced_items = 1;
    int64_t places = 1;
    int64_t lanes = 1;
    int64_t splits = 1;

    int last_axis() const { return static_cast<int>(is_reduced.size()) - 1; }

    /// Then a place's lanes are neighbours. Otherwise its places are.
    bool reduces_rows() const { return is_reduced.back(); }
};

/// In elements: 16 bytes of the narrowest operand that lies along the last axis, but at most 32 of any.
int64_t widest_item(const std::vector<View>& views);

MapTiling tile_map(const kernel::Map& map, const std::vector<View>& inputs, const std::vector<View>& outputs,
                   bool may_split);

}  // namespace ortrain::cuda
