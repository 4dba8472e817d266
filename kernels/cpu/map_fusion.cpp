#include "kernels/cpu/map_fusion.h"

#include <algorithm>

namespace ortrain::cpu {
namespace {

using Step = MapCode::Step;

/// A smaller tensor is in the cache already.
constexpr int64_t least_stream_bytes = 256 << 10;

class Fuser {
public:
    Fuser(const kernel::Map& map, std::vector<Step>& steps, const std::vector<int>& results,
          const Tiling& tiling)
        : map_(map), steps_(steps), results_(results), tiling_(tiling), last_reads_(steps.size()) {
        for (int i = 0; i < std::ssize(steps); ++i) {
            for (const int operand : steps[i].operands) last_reads_[operand] = i;
        }
        for (const int result : results) last_reads_[result] = static_cast<int>(steps.size());
    }

    void run() {
        std::vector<std::pair<int, int>> runs;
        for (int first = 0; first < std::ssize(steps_);) {
            int end = first;
            while (end < std::ssize(steps_) && can_join(steps_[end]) && fits(first, end + 1)) ++end;
            if (end > first) runs.emplace_back(first, end);
            first = std::max(end, first + 1);
        }
        leave_loads_as_they_lie();
        for (const auto& [first, end] : runs) fuse(first, end);
    }

private:
    bool can_join(const Step& step) const {
        return computes_whole_tile(step, tiling_) && is_fusible(step.operation);
    }

    bool is_bf16_along_rows(int view) const {
        return tiling_.views[view].dtype == DType::BF16 && tiling_.views[view].strides.back() == 1;
    }

    /// Fused loops widen and broadcast as they load, so a load that nothing else reads needs no pass of its
    /// own.
    void leave_loads_as_they_lie() {
        const auto needs_lanes = [](Step& step) { step.is_bf16 = step.is_scalar = false; };
        for (Step& step : steps_) {
            if (step.instruction.kind == Instruction::Kind::Load) {
                const int view = step.instruction.operands[0];
                step.is_bf16 = fills_tile(step, tiling_) && is_bf16_along_rows(view);
                step.is_scalar =
                    step.varies_by_row && !step.varies_by_column && tiling_.views[view].dtype == DType::F32;
            }
            if (can_join(step)) continue;
            for (const int operand : step.operands) needs_lanes(steps_[operand]);
        }
        for (const int result : results_) needs_lanes(steps_[result]);
        for (Step& step : steps_) {
            if (step.is_bf16) step.loop = VectorLoops::best().copy_bf16();
        }
    }

    /// Likewise they round as they store, if the value leaves the run that ends at `end` only for one output.
    bool is_only_stored_in_bf16(int step, int end) const {
        const auto reads = [&](const Step& later) { return std::ranges::count(later.operands, step) > 0; };
        if (std::ranges::count(results_, step) != 1 ||
            std::ranges::any_of(std::span(steps_).subspan(end), reads))
            return false;
        const int output = output_of(step);
        return map_.results[output].combine == Combine::Replace && is_bf16_along_rows(view_of(output));
    }

    /// The first output that takes the step's value, or the number of outputs.
    int output_of(int step) const {
        return static_cast<int>(std::ranges::find(results_, step) - results_.begin());
    }
    int view_of(int output) const {
        return static_cast<int>(tiling_.views.size() - results_.size()) + output;
    }

    std::vector<int> inputs_of(int first, int end) const {
        std::vector<int> inputs;
        for (int i = first; i < end; ++i) {
            for (const int operand : steps_[i].operands) {
                if (operand < first && std::ranges::count(inputs, operand) == 0) inputs.push_back(operand);
            }
        }
        return inputs;
    }

    std::vector<int> outputs_of(int first, int end) const {
        std::vector<int> outputs;
        for (int i = first; i < end; ++i) {
            if (last_reads_[i] >= end) outputs.push_back(i);
        }
        return outputs;
    }

    /// Every shorter run fits, and what is live within this one is an output of one of those.
    bool fits(int first, int end) const {
        static_assert(Formula::most_pointers <= Formula::most_live_values);
        const std::vector<int> inputs = inputs_of(first, end);
        const auto outputs = std::ssize(outputs_of(first, end));
        const auto moving = std::ranges::count_if(
            inputs, [&](int input) { return kind_of(input) != Formula::Kind::Uniform; });
        return moving + outputs <= Formula::most_pointers &&
               std::ssize(inputs) + outputs <= Formula::most_tiles;
    }

    bool streams(const Step& step, int view) const {
        const View& seen = tiling_.views[view];
        return (seen.dtype == DType::F32 || step.is_bf16) && seen.strides.back() == 1 &&
               distinct_elements(seen) * size_of(seen.dtype) >= least_stream_bytes;
    }

    Formula::Kind kind_of(int input) const {
        using enum Formula::Kind;
        const Step& step = steps_[input];
        if (!step.varies_by_column) return step.varies_by_row ? PerRow : Uniform;
        return step.instruction.kind == Instruction::Kind::Load && streams(step, step.instruction.operands[0])
                   ? Stream
                   : Tile;
    }

    bool is_stored_to_stream(int step) const {
        return output_of(step) < std::ssize(results_) && streams(steps_[step], view_of(output_of(step)));
    }

    void fuse(int first, int end) {
        const std::vector<int> inputs = inputs_of(first, end);
        const std::vector<int> outputs = outputs_of(first, end);
        const auto value_of = [&](int step) {
            return static_cast<int>(step < first ? std::ranges::find(inputs, step) - inputs.begin()
                                                 : std::ssize(inputs) + step - first);
        };
        Formula formula;
        for (const int input : inputs) formula.inputs.push_back({kind_of(input), steps_[input].is_bf16});
        for (const int output : outputs) {
            Step& step = steps_[output];
            step.is_bf16 = is_only_stored_in_bf16(output, end);
            formula.outputs.push_back(
                {value_of(output), is_stored_to_stream(output), step.sums_rows, step.is_bf16});
        }
        for (Step& step : std::span(steps_).subspan(first, end - first)) {
            const ScalarOp op = step.sums_rows ? ScalarOp::Cast : step.operation.op;
            Formula::Operation& operation = formula.operations.emplace_back(op);
            operation.rounds = rounds_to_bf16(step.operation);
            std::ranges::transform(step.operands, operation.operands.begin(), value_of);
            step.operands.clear();
            step.loop = nullptr;
        }
        Step& last = steps_[end - 1];
        last.operands = inputs;
        last.fused = compile_loop(formula);
        last.fused_results = static_cast<int>(outputs.size());
    }

    const kernel::Map& map_;
    std::vector<Step>& steps_;
    const std::vector<int>& results_;
    const Tiling& tiling_;
    std::vector<int> last_reads_;  ///< by step; past the end for a result
};

}  // namespace

void fuse_steps(const kernel::Map& map, std::vector<Step>& steps, const std::vector<int>& results,
                const Tiling& tiling) {
    Fuser(map, steps, results, tiling).run();
}

}  // namespace ortrain::cpu
