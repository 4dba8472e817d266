#include "train/fixed_batch.h"

#include <cmath>
#include <random>

#include "ops/ops.h"
#include "runtime/evaluate.h"
#include "train/indices.h"
#include "train/shapes.h"
#include "transform/example_axes.h"

namespace ortrain {
namespace {

constexpr int64_t rows_checked = 2;

/// A target's elements, for all rows.
using Rows = std::vector<double>;

Values outputs_of(const Objective& objective) {
    Values outputs;
    for (const Head& head : objective.heads) outputs.push_back(head.output);
    return outputs;
}

/// Rows that differ in every input, masks included, so that none can stand in for another unnoticed.
Feeds random_rows(std::span<const ColumnSpec> examples, const IndexRanges& ranges) {
    std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): plan and run must agree
    const InputShapes shapes = batched(examples, rows_checked);
    Feeds feeds;
    for (const ColumnSpec& example : examples) {
        Tensor& tensor = feeds[example.name] = Tensor(example.dtype, to_extents(shapes.at(example.name)));
        const int64_t count = ranges.contains(example.name) ? ranges.at(example.name).count : 2;
        for (int64_t i = 0; i < tensor.size(); ++i) {
            if (is_float(example.dtype)) {
                tensor.set_number(i, static_cast<double>(random() >> 11) * 0x1p-53);
            } else {
                tensor.set_integer(i, static_cast<int64_t>(random() % count));
            }
        }
    }
    return feeds;
}

Feeds one_row(const Feeds& feeds, int64_t row) {
    Feeds single;
    for (const auto& [name, all] : feeds) {
        Extents shape = all.shape();
        shape.front() = 1;
        const std::span bytes = (single[name] = Tensor(all.dtype(), shape)).bytes();
        std::ranges::copy(all.bytes().subspan(row * bytes.size(), bytes.size()), bytes.begin());
    }
    return single;
}

/// Errors must be small beside what tells the rows apart, which may be little, or else as small as rounding.
bool agree(const Rows& together, const Rows& alone, DType dtype) {
    const size_t width = alone.size() / rows_checked;
    double largest = 0;
    double apart = 0;
    for (size_t i = 0; i < width; ++i) {
        if (!std::isfinite(alone[i]) || !std::isfinite(alone[width + i])) continue;
        largest = std::max(largest, std::abs(alone[i]));
        apart = std::max(apart, std::abs(alone[i] - alone[width + i]));
    }
    const double allowed = 1e-3 * apart + (size_of(dtype) == 2 ? 1e-2 : 1e-5) * largest;
    return std::ranges::equal(together, alone,
                              [&](double a, double b) { return a == b || std::abs(a - b) <= allowed; });
}

/// What keeps the batch from being freed, if anything does.
std::optional<std::string> find_fault(const Task& task, std::span<const ColumnSpec> examples) {
    Graph graph;
    const Values single = outputs_of(build_objective(graph, task, {batched(examples, 1), true}));
    Values freed;
    try {
        freed = import_targets(graph, task, {batched(examples, rows_checked), true, {}, Batching::Freed})
                    .results();
    } catch (const Error& error) {
        const std::string_view message = error.what();
        return std::string(message.substr(0, message.find_first_of(";\n")));
    }
    for (size_t i = 0; i < single.size(); ++i) {
        Shape wanted = single[i].shape();
        if (!wanted.empty() && wanted.front() == 1) wanted.front() = rows_checked;
        if (wanted == single[i].shape() || wanted != freed[i].shape())
            return fmt::format("'{}' has no examples on axis 0", task.targets[i]);
    }

    const ExampleAxes axes(freed, rows_checked);
    for (size_t i = 0; i < freed.size(); ++i) {
        if (const Node* meeting = axes.meeting_behind(freed[i]))
            return fmt::format("examples would meet in node '{}'", meeting->origin->name);
        if (axes.axis_of(freed[i]) != ExampleAxis{})
            return fmt::format("'{}' has no examples on axis 0", task.targets[i]);
    }

    // The rows are provably apart. What remains is whether widening the exporter's sizes kept their meaning.
    const ProviderOptions provider{.threads = 1};
    const Feeds feeds = random_rows(examples, index_ranges(single));
    std::vector<Rows> alone(single.size());
    for (int64_t row = 0; row < rows_checked; ++row) {
        const std::vector<Tensor> results = evaluate(single, one_row(feeds, row), provider);
        for (size_t i = 0; i < single.size(); ++i)
            std::ranges::copy(results[i].numbers(), std::back_inserter(alone[i]));
    }
    const std::vector<Tensor> together = evaluate(freed, feeds, provider);
    for (size_t i = 0; i < single.size(); ++i) {
        if (!agree(together[i].numbers(), alone[i], single[i].dtype()))
            return fmt::format("'{}' changes with the size of the batch", task.targets[i]);
    }
    return std::nullopt;
}

/// The input for a batch, of which `single` takes one example.
Value batch_input(Value single, int64_t batch_size) {
    Type type = single.type();
    if (type.shape.empty() || type.shape.front() != 1) type.shape.insert(type.shape.begin(), 1);
    type.shape.front() = batch_size;
    return input(single.graph(), label_of(single), type);
}

/// The objective again, for one example of a batch, with random numbers of its own. It starts from the
/// running statistics that the example before it leaves.
Objective for_example(Objective objective, int64_t example, int64_t batch_size,
                      const std::vector<Computation::Update>& earlier) {
    std::vector<Value*> places;
    for (Computation::Update& update : objective.forward.updates) places.push_back(&update.value);
    for (Head& head : objective.heads) {
        for (Value* value : {&head.output, &head.prediction, &head.terms.sum, &head.terms.count,
                             &head.terms.correct, &head.terms.weight}) {
            if (*value) places.push_back(value);
        }
    }
    Values values;
    for (const Value* place : places) values.push_back(*place);

    std::unordered_map<Value, Value> replacements;
    for (const Value single : objective.forward.inputs)
        replacements[single] = reshape(slice(batch_input(single, batch_size), 0, example, 1), single.shape());
    for (const auto& [statistic, value] : earlier) replacements[statistic] = value;
    for (const Node* node : nodes_behind(values)) {
        if (const auto* draw = node->as<op::Random>()) {
            const auto stream = static_cast<uint32_t>(draw->stream * batch_size + example);
            replacements[node->output()] = random_uniform(*node->graph, draw->shape, stream);
        }
    }
    values = substitute(values, replacements);
    for (size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
    return objective;
}

}  // namespace

Batching choose_batching(const Task& task, std::span<const ColumnSpec> examples, const Log& log) {
    if (const std::optional<std::string> fault = find_fault(task, examples)) {
        log.warn(
            fmt::format("the model fixes its batch at 1, and it cannot be freed: {}. Each step accumulates "
                        "single examples, which is slower; an export with a dynamic batch avoids that",
                        *fault));
        return Batching::Accumulated;
    }
    log.note(
        "freed the batch, which the model fixes at 1: its examples never meet (--batch-size 1 keeps it)");
    return Batching::Freed;
}

Objective accumulate(const Objective& single, int64_t batch_size) {
    Objective total = for_example(single, 0, batch_size, {});
    std::vector<Values> predictions;
    for (const Head& head : total.heads) predictions.push_back({head.prediction});
    for (int64_t example = 1; example < batch_size; ++example) {
        const Objective next = for_example(single, example, batch_size, total.forward.updates);
        total.forward.updates = next.forward.updates;
        for (size_t i = 0; i < total.heads.size(); ++i) {
            predictions[i].push_back(next.heads[i].prediction);
            LossTerms& terms = total.heads[i].terms;
            const LossTerms& more = next.heads[i].terms;
            terms = {terms.sum + more.sum, terms.count + more.count,
                     terms.correct ? terms.correct + more.correct : Value(),
                     terms.weight ? terms.weight + more.weight : Value()};
        }
    }
    for (Value& each : total.forward.inputs) each = batch_input(each, batch_size);
    for (size_t i = 0; i < total.heads.size(); ++i) {
        Head& head = total.heads[i];
        if (head.prediction.rank() > 0 && head.prediction.dim(0) == 1)
            head.prediction = concat(predictions[i], 0);
        if (head.labels) head.labels = batch_input(head.labels, batch_size);
    }
    total.loss = total_loss(total.heads);
    return total;
}

}  // namespace ortrain
