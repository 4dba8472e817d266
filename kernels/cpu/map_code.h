#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/fused_loop.h"
#include "kernels/cpu/map_tiling.h"
#include "kernels/cpu/tile.h"

namespace ortrain::cpu {

/// A Map's expression, compiled for one tiling: the loops to call on each tile, and where their values lie.
/// Step i computes register i. Views are counted as in Tiling::views.
struct MapCode {
    /// A tile within a block of scratch memory.
    struct Slot {
        int64_t offset = 0;
        int64_t row_step = 0;
        int64_t column_step = 0;

        Tile in(std::byte* scratch) const { return {scratch + offset, row_step, column_step}; }
    };

    struct Step {
        Instruction instruction;
        std::vector<int> operands;  ///< steps
        TileLoop loop = nullptr;
        Operation operation;

        /// A fused loop writes several registers: those of the steps just before this one, which have no loop
        /// of either kind, and its own.
        FusedLoop fused = nullptr;
        int fused_results = 0;

        /// How many of the nest's loops it is inside. It runs again only when one of those loops advances.
        int depth = 0;
        bool varies_by_row = false;
        bool varies_by_column = false;
        Slot slot;

        /// It adds each row of its operand to a register of one row, which lasts from tile to tile. Its loop
        /// is an Add whose second operand is that register, and a fused loop adds as it stores.
        bool sums_rows = false;

        /// Its register holds bfloat16, as the view that it is loaded from or stored to does.
        bool is_bf16 = false;

        /// A Load of one float32 for each row, which only fused loops read. They make the splats themselves.
        bool is_scalar = false;

        /// A Load whose view can serve as the register, except where that would read beyond its end.
        bool borrows = false;

        /// The view of an output that can serve as the register, or -1. That is allowed for tiles that are
        /// whole blocks wide, unless the output lies over one of the inputs that later steps still read.
        int output = -1;
        std::vector<int> inputs_still_read;
    };

    struct Store {
        int step = 0;
        int view = 0;
        TileLoop loop = nullptr;
    };

    struct Reduction {
        int step = 0;
        int view = 0;
        Operation operation;   ///< on totals
        int64_t identity = 0;  ///< the bits of an empty total
        TileLoop loop = nullptr;
        TileLoop store = nullptr;  ///< of the finished totals
        Slot totals;
    };

    std::vector<Step> steps;       ///< by depth
    std::vector<int> first_steps;  ///< for each depth, the first step that is at least so deep
    std::vector<Reduction> reductions;
    std::vector<Store> stores;

    int64_t slot_bytes = 0;
    int64_t totals_each = 0;  ///< the number of totals that one reduction has room for
};

MapCode compile_map(const Kernel& kernel, const Tiling& tiling);

}  // namespace ortrain::cpu
