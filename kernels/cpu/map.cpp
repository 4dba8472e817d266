#include <algorithm>
#include <utility>

#include "kernels/cpu/compiled_map.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/map_long_rows.h"
#include "kernels/cpu/threads.h"
#include "kernels/reference/rules.h"

// A Map runs as an interpreter whose instructions are loops over tiles, fused where they can be. Each thread
// takes an equal run of tiles, wherever that cuts a reduction; the totals that were cut are joined
// afterwards, in order.
namespace ortrain::cpu {
namespace {

/// Scratch memory up to this size is on the stack, which stays in the cache from one kernel to the next.
constexpr int64_t stack_bytes = 48 << 10;

/// A sum in float32 takes about this many rows before it joins its total.
constexpr int64_t rows_in_a_sum = 64;

/// A place in the nest of loops, and the operands' tiles there.
class Cursor {
public:
    Cursor(const Tiling& tiling, const Operands& operands, int64_t tile)
        : tiling_(tiling), operands_(operands) {
        for (size_t i = tiling.loops.size(); i-- > 0;) {
            counters_[i] = tile % tiling.loops[i].trips;
            tile /= tiling.loops[i].trips;
        }
        measure();
    }

    /// Moves to the next tile. Returns the depth of the outermost loop that advanced.
    int advance() {
        int depth = static_cast<int>(tiling_.loops.size());
        while (depth > 0 && ++counters_[depth - 1] == tiling_.loops[depth - 1].trips) counters_[--depth] = 0;
        measure();
        return depth;
    }

    int64_t rows() const { return rows_; }
    int64_t columns() const { return columns_; }

    /// Inputs are never written through the result.
    std::byte* base(int view) const {
        const auto inputs = std::ssize(operands_.inputs);
        return view < inputs ? const_cast<std::byte*>(operands_.inputs[view])
                             : operands_.outputs[view - inputs];
    }

    Tile tile(int view) const {
        const Tiling::Steps& steps = tiling_.steps[view];
        std::byte* data = base(view);
        for (size_t i = 0; i < steps.loop.size(); ++i) data += counters_[i] * steps.loop[i];
        return {data, steps.row, steps.column};
    }

    /// Whether the rows of a view's tile can be read up to a whole block, without leaving the view's memory.
    bool may_read_blocks(int view, const Tile& tile) const {
        if (columns_ % block_columns == 0) return true;
        const int64_t highest_row = tile.row_step > 0 ? rows_ - 1 : 0;
        const int64_t last_column = align_up(columns_, block_columns) - 1;
        return tile.data - base(view) + highest_row * tile.row_step + last_column * tile.column_step <=
               tiling_.steps[view].last;
    }

private:
    void measure() {
        rows_ = tiling_.rows;
        columns_ = tiling_.columns;
        for (size_t i = 0; i < tiling_.loops.size(); ++i) {
            const Tiling::Loop& loop = tiling_.loops[i];
            if (counters_[i] + 1 < loop.trips) continue;
            const int64_t left = tiling_.views[0].shape[loop.axis] - counters_[i] * loop.step;
            if (loop.axis == tiling_.row_axis()) rows_ = left;
            if (loop.axis == tiling_.column_axis()) columns_ = left;
        }
    }

    const Tiling& tiling_;
    const Operands& operands_;
    std::array<int64_t, 63> counters_;  ///< enough, as each loop at least doubles the number of tiles
    int64_t rows_ = 0;
    int64_t columns_ = 0;
};

/// One thread's registers.
class Interpreter {
public:
    static int64_t scratch_bytes(const MapCode& code) {
        return align_up(code.slot_bytes + std::ssize(code.steps) * sizeof(Tile), cache_line);
    }

    Interpreter(const MapCode& code, const Cursor& cursor, std::byte* scratch)
        : code_(code),
          cursor_(cursor),
          slots_(scratch),
          registers_(reinterpret_cast<Tile*>(scratch + code.slot_bytes)) {
        for (const MapCode::Step& step : code.steps) {
            if (step.sums_rows) clear_sums(step);
        }
    }

    /// The cursor's tile, where the steps that are not as deep as `depth` still hold.
    void run_tile(int depth, std::byte* totals) {
        for (size_t i = code_.first_steps[depth]; i < code_.steps.size(); ++i)
            run_step(code_.steps[i], registers_[i]);
        TileCall call{.rows = cursor_.rows(), .columns = cursor_.columns()};
        for (const MapCode::Reduction& reduction : code_.reductions) {
            if (!code_.steps[reduction.step].sums_rows) reduce(reduction, call.rows, totals);
        }
        summed_rows_ += call.rows;
        if (summed_rows_ >= rows_in_a_sum) settle(totals);
        for (const MapCode::Store& store : code_.stores) {
            call.result = cursor_.tile(store.view);
            call.operands[0] = registers_[store.step];
            if (call.result.data != call.operands[0].data) store.loop(call);
        }
    }

    /// Takes the running sums into the totals.
    void settle(std::byte* totals) {
        if (std::exchange(summed_rows_, 0) == 0) return;
        for (const MapCode::Reduction& reduction : code_.reductions) {
            if (!code_.steps[reduction.step].sums_rows) continue;
            reduce(reduction, 1, totals);
            clear_sums(code_.steps[reduction.step]);
        }
    }

private:
    void reduce(const MapCode::Reduction& reduction, int64_t rows, std::byte* totals) const {
        reduction.loop({reduction.totals.in(totals),
                        {registers_[reduction.step]},
                        rows,
                        cursor_.columns(),
                        reduction.operation});
    }

    /// There is a sum for each total.
    void clear_sums(const MapCode::Step& step) const {
        std::fill_n(step.slot.in(slots_).at<float>(0, 0), code_.totals_each, 0.0F);
    }

    bool can_write_output(const MapCode::Step& step) const {
        return std::ranges::none_of(step.inputs_still_read, [&](int input) {
            return cursor_.base(input) == cursor_.base(step.output);
        });
    }

    void run_fused(const MapCode::Step& step, const Tile* results) {
        Tile* next = tiles_.data();
        for (const int operand : step.operands) *next++ = registers_[operand];
        std::copy_n(results, step.fused_results, next);
        step.fused(tiles_.data(), cursor_.rows(), cursor_.columns());
    }

    void run_step(const MapCode::Step& step, Tile& result) {
        const Instruction& instruction = step.instruction;
        const bool whole_blocks = cursor_.columns() % block_columns == 0;
        if (step.borrows) {
            result = cursor_.tile(instruction.operands[0]);
            if (cursor_.may_read_blocks(instruction.operands[0], result)) return;
        }
        const bool direct = step.output >= 0 && whole_blocks && can_write_output(step);
        result = direct ? cursor_.tile(step.output) : step.slot.in(slots_);
        if (step.fused) return run_fused(step, &result + 1 - step.fused_results);
        if (!step.loop) return;

        call_.result = result;
        call_.rows = step.varies_by_row ? cursor_.rows() : 1;
        call_.columns = step.varies_by_column ? cursor_.columns() : 1;
        call_.operation = step.operation;
        for (size_t k = 0; k < step.operands.size(); ++k) call_.operands[k] = registers_[step.operands[k]];
        if (step.sums_rows) call_.operands[1] = result;
        if (instruction.kind == Instruction::Kind::Load) {
            call_.operands[0] = cursor_.tile(instruction.operands[0]);
        } else if (instruction.kind == Instruction::Kind::Literal) {
            call_.operands[0] = {const_cast<std::byte*>(instruction.literal.data())};
        }
        step.loop(call_);
    }

    const MapCode& code_;
    const Cursor& cursor_;
    std::byte* slots_;
    Tile* registers_;
    TileCall call_;
    int64_t summed_rows_ = 0;
    std::array<Tile, Formula::most_tiles> tiles_;
};

/// Chunking may leave a sum with one term for each total.
Kernel without_idle_reductions(Kernel kernel) {
    auto& results = std::get<kernel::Map>(kernel.kind).results;
    for (size_t i = 0; i < results.size(); ++i) {
        if (distinct_elements(kernel.outputs[i]) == kernel.outputs[i].size())
            results[i].combine = Combine::Replace;
    }
    return kernel;
}

class MapKernel final : public PreparedKernel {
public:
    MapKernel(const Kernel& kernel, int threads)
        : compiled_(compiled_map(without_idle_reductions(kernel))),
          team_(threads, tiling_.tiles,
                static_cast<double>(tiling_.views[0].size()) * (code_.steps.size() + tiling_.views.size())),
          totals_bytes_(align_up(std::ssize(code_.reductions) * code_.totals_each * total_bytes, cache_line)),
          spilled_bytes_(Interpreter::scratch_bytes(code_) > stack_bytes ? Interpreter::scratch_bytes(code_)
                                                                         : 0),
          in_place_(reference::map_in_place(kernel)) {}

    KernelNeeds needs() const override { return {team_.parts() * part_bytes(), in_place_}; }

    void run(const Operands& operands) override {
        team_.run([&](int part, Range tiles) { run_part(operands, part, tiles); });
        if (tiling_.tiles_per_group > 1) join_cut_groups(operands);
    }

private:
    // A part's workspace has the totals of a group that an earlier part began, those of the groups that it
    // begins itself, and the scratch memory that is too large for the stack.
    int64_t part_bytes() const { return 2 * totals_bytes_ + spilled_bytes_; }
    std::byte* continued_totals(const Operands& operands, int part) const {
        return operands.workspace + part * part_bytes();
    }
    std::byte* own_totals(const Operands& operands, int part) const {
        return continued_totals(operands, part) + totals_bytes_;
    }

    void run_part(const Operands& operands, int part, Range tiles) const {
        alignas(cache_line) std::array<std::byte, stack_bytes> stack;
        Cursor cursor(tiling_, operands, tiles.begin);
        Interpreter interpreter(
            code_, cursor, spilled_bytes_ > 0 ? own_totals(operands, part) + totals_bytes_ : stack.data());
        std::byte* const own = own_totals(operands, part);
        int64_t in_group = tiles.begin % tiling_.tiles_per_group;
        std::byte* totals = in_group == 0 ? own : continued_totals(operands, part);
        for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
            const int depth = tile == tiles.begin ? 0 : cursor.advance();
            if (tile == tiles.begin || in_group == 0) clear(totals);
            interpreter.run_tile(depth, totals);
            if (++in_group < tiling_.tiles_per_group) continue;
            interpreter.settle(totals);
            if (totals == own) store(cursor, totals);
            totals = own;
            in_group = 0;
        }
        interpreter.settle(totals);
    }

    void join_cut_groups(const Operands& operands) const {
        const int64_t group = tiling_.tiles_per_group;
        int owner = 0;
        for (int part = 1; part < team_.parts(); ++part) {
            const auto [begin, end] = team_.share(part);
            const int64_t group_end = divide_up(begin, group) * group;
            if (begin < group_end) {
                const Cursor cursor(tiling_, operands, begin);
                join(cursor, continued_totals(operands, part), own_totals(operands, owner));
                if (group_end <= end) store(cursor, own_totals(operands, owner));
            }
            if (group_end < end) owner = part;
        }
    }

    void clear(std::byte* totals) const {
        for (const MapCode::Reduction& reduction : code_.reductions) {
            std::fill_n(reduction.totals.in(totals).at<int64_t>(0, 0), code_.totals_each, reduction.identity);
        }
    }

    /// A call on the totals of the cursor's group.
    static TileCall over_totals(const Cursor& cursor, Tile totals, Tile result) {
        return {.result = result,
                .operands = {totals},
                .rows = totals.row_step == 0 ? 1 : cursor.rows(),
                .columns = totals.column_step == 0 ? 1 : cursor.columns()};
    }

    void join(const Cursor& cursor, std::byte* from, std::byte* into) const {
        for (const MapCode::Reduction& reduction : code_.reductions) {
            TileCall call = over_totals(cursor, reduction.totals.in(from), reduction.totals.in(into));
            call.operation = reduction.operation;
            scalar_reduce(call);
        }
    }

    void store(const Cursor& cursor, std::byte* totals) const {
        for (const MapCode::Reduction& reduction : code_.reductions) {
            reduction.store(over_totals(cursor, reduction.totals.in(totals), cursor.tile(reduction.view)));
        }
    }

    std::shared_ptr<const CompiledMap> compiled_;
    const Tiling& tiling_ = compiled_->tiling;
    const MapCode& code_ = compiled_->code;
    Team team_;
    int64_t totals_bytes_;
    int64_t spilled_bytes_;
    std::vector<KernelNeeds::InPlace> in_place_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_map(const Kernel& kernel, int threads) {
    const auto as_it_is = [](const Kernel& map, int team) { return std::make_unique<MapKernel>(map, team); };
    auto prepared = prepare_with_long_rows(kernel, threads, as_it_is);
    return prepared ? std::move(prepared) : as_it_is(kernel, threads);
}

}  // namespace ortrain::cpu
