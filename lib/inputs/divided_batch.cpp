#include "inputs/divided_batch.h"

#include "tasks/reduction.h"
#include "transform/example_axes.h"

namespace ortrain {
namespace {

/// A prime, which no other size in a model is likely to be a multiple of.
constexpr int64_t telling_batch_size = 13;

/// What keeps the parts of a batch of that size from adding up, if anything does.
std::optional<std::string> find_fault(const Examples& examples, int64_t batch_size,
                                      std::optional<Reduction>& reduction) {
    Graph graph;
    const Objective objective =
        build_objective(graph, *examples.task, examples.options_for(batch_size, true));
    Values outputs;
    for (const Head& head : objective.heads) outputs.push_back(head.output);
    const ExampleAxes axes(outputs, batch_size, BatchNorms::AreExempt);
    for (const Head& head : objective.heads) {
        const Node* meeting = axes.meeting_behind(head.output);
        if (!meeting) continue;
        if (is_one_number(head)) {
            const Reduction found = reduction_of(head.output, axes);
            if (found != Reduction::Unknown && reduction.value_or(found) == found) {
                reduction = found;
                continue;
            }
            if (is_sum_of_examples(*meeting, axes))
                return fmt::format("'{}' is no plain mean or sum over the examples", head.target);
        }
        return fmt::format("its examples meet in node '{}'", meeting->origin->name);
    }
    return std::nullopt;
}

}  // namespace

void check_divisible(const Examples& examples) {
    // A model that fixes its batch gets a whole batch in each part.
    const BatchSize& batch = examples.batch;
    if (batch.parts == 1 || batch.examples == 1 || batch.fixed || batch.widened) return;

    std::optional<Reduction> reduction;
    const Task& task = *examples.task;
    const int64_t size = task.settings.loss_output.empty() ? 3 : std::max<int64_t>(batch.largest_part(), 2);
    std::optional<std::string> fault = find_fault(examples, size, reduction);
    // Only another size tells a division by the batch size from one by a constant.
    if (!fault && reduction) fault = find_fault(examples, telling_batch_size, reduction);
    if (!fault) return;
    throw bad_input(
        "{}: {}, so a batch that --accumulate or several ranks divide would give another result; run one "
        "rank without --accumulate, and give --max-memory if the batch does not fit",
        task.path.string(), *fault);
}

}  // namespace ortrain
