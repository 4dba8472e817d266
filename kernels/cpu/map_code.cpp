#include "kernels/cpu/map_code.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "kernels/cpu/map_fusion.h"
#include "kernels/reference/scalar.h"

namespace ortrain::cpu {
namespace {

using Kind = Instruction::Kind;
using Step = MapCode::Step;

/// Whether a register of one type is already that of the other.
bool is_free_cast(DType from, DType to) {
    if (from == DType::Bool) return has_float_lanes(to);
    return (is_integer(from) && to == DType::I64) || (from == to && size_of(from) != 2);
}

int64_t empty_total(Combine combine, DType dtype) {
    const reference::Scalar none = reference::identity(combine, dtype);
    if (is_integer(dtype)) return none.integer;
    return std::bit_cast<int64_t>(dtype == DType::Bool ? static_cast<double>(none.integer) : none.number);
}

class Compiler {
public:
    Compiler(const Kernel& kernel, const Tiling& tiling)
        : map_(std::get<kernel::Map>(kernel.kind)),
          tiling_(tiling),
          inputs_(static_cast<int>(kernel.inputs.size())) {}

    MapCode compile() && {
        translate();
        sum_rows_as_they_come();
        schedule();
        fuse_steps(map_, steps_, results_, tiling_);
        schedule();
        add_outputs();
        use_views_as_registers();
        assign_slots();
        for (int depth = 0; depth <= std::ssize(tiling_.loops); ++depth) {
            const auto first = std::ranges::lower_bound(steps_, depth, {}, &Step::depth);
            code_.first_steps.push_back(static_cast<int>(first - steps_.begin()));
        }
        code_.steps = std::move(steps_);
        return std::move(code_);
    }

private:
    int add(Step step) {
        steps_.push_back(std::move(step));
        return static_cast<int>(steps_.size()) - 1;
    }

    int add_load(const Instruction& load) {
        const View& view = tiling_.views[load.operands[0]];
        const Extents& strides = view.strides;
        Step step{.instruction = load, .loop = loops_.load(view.dtype)};
        step.varies_by_row = tiling_.rows > 1 && strides[tiling_.row_axis()] != 0;
        step.varies_by_column = strides[tiling_.column_axis()] != 0;
        for (int i = 0; i < std::ssize(tiling_.loops); ++i) {
            if (strides[tiling_.loops[i].axis] != 0) step.depth = i + 1;
        }
        return add(step);
    }

    /// The operands are steps already. `from` is the type that the expression gives the first.
    int add_apply(const Instruction& apply, DType from) {
        const auto [a, b, c] = apply.operands;
        const bool is_rounded =
            steps_[a].instruction.kind != Kind::Apply || steps_[a].instruction.op == ScalarOp::Cast;
        const bool widens_exactly =
            is_rounded && is_float(from) && has_float_lanes(from) && apply.dtype == DType::F32;
        if (apply.op == ScalarOp::Cast && (widens_exactly || is_free_cast(from, apply.dtype))) return a;
        if (apply.op == ScalarOp::Pow && steps_[b].instruction.kind == Kind::Literal) {
            const auto times_a = [&](int x) {
                return add_apply(Instruction::apply(from, ScalarOp::Mul, x, a), from);
            };
            const double exponent =
                load_number(steps_[b].instruction.dtype, steps_[b].instruction.literal.data());
            if (exponent == 1) return a;
            if (exponent == 2) return times_a(a);
            if (exponent == 3) return times_a(times_a(a));
        }
        Step step{.instruction = apply, .operands = {a, b, c}, .operation = {apply.op, from, apply.dtype}};
        step.operands.resize(arity(apply.op));
        step.loop = loops_.apply(step.operation);
        for (const int operand : step.operands) {
            step.depth = std::max(step.depth, steps_[operand].depth);
            step.varies_by_row |= steps_[operand].varies_by_row;
            step.varies_by_column |= steps_[operand].varies_by_column;
        }
        return add(step);
    }

    void translate() {
        std::vector<int> step_of;
        for (Instruction instruction : map_.expression) {
            if (instruction.kind == Kind::Load) {
                step_of.push_back(add_load(instruction));
            } else if (instruction.kind == Kind::Literal) {
                step_of.push_back(add({.instruction = instruction, .loop = loops_.load(instruction.dtype)}));
            } else {
                const DType from = map_.expression[instruction.operands[0]].dtype;
                for (int k = 0; k < arity(instruction.op); ++k) {
                    instruction.operands[k] = step_of[instruction.operands[k]];
                }
                step_of.push_back(add_apply(instruction, from));
            }
        }
        for (const auto& result : map_.results) results_.push_back(step_of[result.instruction]);
    }

    /// A sum down the columns, as of a batch norm or a bias's gradient, can then join the loop that makes its
    /// terms. On narrow tiles each addition would wait for the one before.
    void sum_rows_as_they_come() {
        if (tiling_.tiles_per_group == 1 || tiling_.columns < 2 * block_columns) return;
        for (int i = 0; i < std::ssize(results_); ++i) {
            const View& view = tiling_.views[inputs_ + i];
            const Step terms = steps_[results_[i]];
            if (map_.results[i].combine != Combine::Sum || view.dtype != DType::F32 ||
                !fills_tile(terms, tiling_) || view.strides[tiling_.row_axis()] != 0 ||
                view.strides[tiling_.column_axis()] == 0)
                continue;
            const Operation addition{ScalarOp::Add};
            results_[i] = add({.instruction = Instruction::apply(DType::F32, ScalarOp::Add, results_[i]),
                               .operands = {results_[i]},
                               .loop = loops_.apply(addition),
                               .operation = addition,
                               .depth = terms.depth,
                               .varies_by_row = terms.varies_by_row,
                               .varies_by_column = true,
                               .sums_rows = true});
        }
    }

    /// How often each step is read, by outputs and by the steps that lead to them.
    std::vector<int> count_uses() {
        std::vector<int> uses(steps_.size());
        for (const int result : results_) ++uses[result];
        for (size_t i = steps_.size(); i-- > 0;) {
            if (uses[i] == 0) continue;
            for (const int operand : steps_[i].operands) ++uses[operand];
        }
        return uses;
    }

    /// Drops the steps that nothing reads, and sorts the others by depth, which lifts them out of loops.
    /// Within a depth, the arithmetic on whole tiles comes last and together.
    void schedule() {
        const std::vector<int> uses = count_uses();
        std::vector<int> order(steps_.size());
        std::iota(order.begin(), order.end(), 0);
        std::erase_if(order, [&](int i) { return uses[i] == 0; });
        std::ranges::stable_sort(order, {}, [&](int i) {
            return std::pair(steps_[i].depth, computes_whole_tile(steps_[i], tiling_));
        });

        std::vector<Step> unsorted = std::exchange(steps_, {});
        std::vector<int> moved_to(unsorted.size());
        for (const int i : order) {
            for (int& operand : unsorted[i].operands) operand = moved_to[operand];
            moved_to[i] = add(unsorted[i]);
        }
        for (int& result : results_) result = moved_to[result];
    }

    void add_outputs() {
        for (int i = 0; i < std::ssize(results_); ++i) {
            const View& view = tiling_.views[inputs_ + i];
            const Combine combine = map_.results[i].combine;
            if (combine == Combine::Replace) {
                const TileLoop loop =
                    steps_[results_[i]].is_bf16 ? loops_.copy_bf16() : loops_.store(view.dtype);
                code_.stores.push_back({results_[i], inputs_ + i, loop});
                continue;
            }
            const bool keeps_rows = view.strides[tiling_.row_axis()] != 0;
            const bool keeps_columns = view.strides[tiling_.column_axis()] != 0;
            const int64_t width = keeps_columns ? padded_columns() : 1;
            code_.totals_each = width * (keeps_rows ? tiling_.rows : 1);
            const MapCode::Slot totals{std::ssize(code_.reductions) * code_.totals_each * total_bytes,
                                       keeps_rows ? width * total_bytes : 0, keeps_columns ? total_bytes : 0};
            const Operation operation{op_of(combine), total_type(view.dtype), total_type(view.dtype)};
            code_.reductions.push_back({results_[i], inputs_ + i, operation, empty_total(combine, view.dtype),
                                        reduction_loop(combine, view.dtype), scalar_store_totals(view.dtype),
                                        totals});
        }
    }

    /// For each step, the last that reads it. Past the end for those that outputs or deeper loops read.
    std::vector<int> find_last_uses() {
        const int end = static_cast<int>(steps_.size());
        std::vector<int> last(end);
        for (int i = 0; i < end; ++i) {
            for (const int operand : steps_[i].operands) {
                last[operand] = std::max(last[operand], steps_[operand].depth < steps_[i].depth ? end : i);
            }
        }
        for (const int result : results_) last[result] = end;
        return last;
    }

    bool lies_like_register(const View& view, const Step& step) const {
        return (step.is_bf16 || size_of(view.dtype) == lane_bytes(view.dtype)) && view.strides.back() == 1;
    }

    void use_views_as_registers() {
        const std::vector<int> last_uses = find_last_uses();
        for (int i = 0; i < std::ssize(steps_); ++i) {
            const Instruction& load = steps_[i].instruction;
            // An input that is stored as it is must be copied first if another output may overwrite it.
            const bool exposed = code_.stores.size() > 1 && std::ranges::count(results_, i) > 0;
            steps_[i].borrows =
                load.kind == Kind::Load && !exposed &&
                (steps_[i].is_scalar || lies_like_register(tiling_.views[load.operands[0]], steps_[i]));
        }
        for (const MapCode::Store& store : code_.stores) {
            Step& step = steps_[store.step];
            if (!fills_tile(step, tiling_) || step.borrows || step.output >= 0) continue;
            if (!lies_like_register(tiling_.views[store.view], step)) continue;
            step.output = store.view;
            int writer = store.step;
            while (!steps_[writer].loop && !steps_[writer].fused) ++writer;
            for (int i = 0; i < std::ssize(steps_); ++i) {
                const Instruction& load = steps_[i].instruction;
                if (load.kind == Kind::Load && last_uses[i] > writer) {
                    step.inputs_still_read.push_back(load.operands[0]);
                }
            }
        }
    }

    /// A step may write over its own operands, as slots are shared only by registers of the same layout.
    /// The registers of borrowed loads are seldom touched, and kept apart so as not to spread the others over
    /// the cache.
    void assign_slots() {
        std::map<std::tuple<int64_t, int64_t, bool>, std::vector<int64_t>> vacant;
        const auto pool = [&](const Step& step) -> auto& {
            return vacant[{step.slot.row_step, step.slot.column_step, step.borrows}];
        };
        std::vector<int> last_uses = find_last_uses();
        for (int i = 0; i < std::ssize(steps_); ++i) {
            Step& step = steps_[i];
            for (const int operand : step.operands) {
                if (last_uses[operand] != i) continue;
                last_uses[operand] = -1;
                pool(steps_[operand]).push_back(steps_[operand].slot.offset);
            }
            const int64_t lane = lane_bytes(step.instruction.dtype);
            const int64_t row_bytes = step.varies_by_column ? padded_columns() * lane : splat_bytes;
            const bool has_rows = step.varies_by_row && !step.sums_rows;
            step.slot = {code_.slot_bytes, has_rows ? row_bytes : 0,
                         step.is_bf16            ? 2
                         : step.varies_by_column ? lane
                                                 : 0};
            if (auto& offsets = pool(step); offsets.empty() || step.sums_rows) {
                code_.slot_bytes += row_bytes * (has_rows ? tiling_.rows : 1);
            } else {
                step.slot.offset = offsets.back();
                offsets.pop_back();
            }
        }
    }

    int64_t padded_columns() const { return align_up(tiling_.columns, block_columns); }

    const kernel::Map& map_;
    const Tiling& tiling_;
    int inputs_;
    const VectorLoops& loops_ = VectorLoops::best();
    std::vector<Step> steps_;
    std::vector<int> results_;  ///< the step of each output
    MapCode code_;
};

}  // namespace

MapCode compile_map(const Kernel& kernel, const Tiling& tiling) { return Compiler(kernel, tiling).compile(); }

}  // namespace ortrain::cpu
