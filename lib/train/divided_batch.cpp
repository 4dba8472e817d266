#include "train/divided_batch.h"

#include "train/own_loss.h"
#include "transform/example_axes.h"

namespace ortrain {
namespace {

/// A prime, which no other size in a model is likely to be a multiple of.
constexpr int64_t telling_batch_size = 13;

/// What keeps the parts of a batch of that size from adding up, if anything does.
std::optional<std::string> find_fault(const Task& task, const Examples& examples, int64_t batch_size,
                                      std::optional<Reduction>& reduction) {
    Graph graph;
    const Computation model = import_targets(graph, task, examples.options_for(batch_size, true));
    const ExampleAxes axes(model.results(), batch_size, BatchNorms::AreExempt);
    for (const auto& [name, output] : model.outputs) {
        const Node* meeting = axes.meeting_behind(output);
        if (!meeting) continue;
        if (!task.settings.loss_output.empty() && output.rank() == 0) {
            const Reduction found = reduction_of(output, axes);
            if (found != Reduction::Unknown && reduction.value_or(found) == found) {
                reduction = found;
                continue;
            }
            if (is_sum_of_examples(*meeting, axes))
                return fmt::format("'{}' is no plain mean or sum over the examples", name);
        }
        return fmt::format("its examples meet in node '{}'", meeting->origin->name);
    }
    return std::nullopt;
}

}  // namespace

void check_divisible(const Task& task, const Examples& examples) {
    // A model that fixes its batch gets a whole batch in each part.
    const BatchSize& batch = examples.batch;
    if (batch.parts == 1 || batch.examples == 1 || batch.fixed || batch.widened) return;

    std::optional<Reduction> reduction;
    const int64_t size = task.settings.loss_output.empty() ? 3 : std::max<int64_t>(batch.largest_part(), 2);
    std::optional<std::string> fault = find_fault(task, examples, size, reduction);
    // Only another size tells a division by the batch size from one by a constant.
    if (!fault && reduction) fault = find_fault(task, examples, telling_batch_size, reduction);
    if (!fault) return;
    throw bad_input(
        "{}: {}, so a batch that --accumulate or several ranks divide would give another result; run one "
        "rank without --accumulate, and give --max-memory if the batch does not fit",
        task.path.string(), *fault);
}

}  // namespace ortrain
