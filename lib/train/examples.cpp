#include "train/examples.h"

#include <random>

#include "data/fit.h"
#include "ops/sources.h"
#include "train/causality.h"
#include "train/divided_batch.h"
#include "train/fixed_batch.h"
#include "train/label_loss.h"

namespace ortrain {
namespace {

/// A batch that the model takes as it stands.
int64_t probed_size(const Examples& examples) {
    return examples.batch.widened ? 1 : examples.batch.largest_part();
}

/// The objective for such a batch, built to learn what it asks of the data.
Objective probe(Graph& graph, const Task& task, const Examples& examples) {
    Objective objective = build_objective(graph, task, examples.options_for(probed_size(examples), true));
    try {
        check_positions(objective.results());
    } catch (const Error& error) {
        throw error.within(task.path.string());
    }
    return objective;
}

/// Returns whether the labels call for another objective than the graph alone did.
bool settle_label_evidence(const Task& task, const Objective& objective, const Examples& examples) {
    std::vector<LabelEvidence> evidence;
    bool differs = false;
    for (const Head& head : objective.heads) {
        const auto [loss, are_distributions] = evidence.emplace_back(
            weigh_labels(head, probed_size(examples), *examples.data, examples.columns, task.settings));
        differs |= are_distributions || (loss && loss != head.kind);
    }
    task.label_evidence = std::move(evidence);
    return differs;
}

IndexRanges ranges_of(const Objective& objective) {
    IndexRanges ranges = index_ranges(objective.results());
    // Labels may be shifted or masked on their way to the loss, which hides them from index_ranges().
    for (const Head& head : objective.heads) {
        if (!head.kind || !has_classes(*head.kind) || is_float(head.labels.dtype())) continue;
        const IndexRange range{head.output.dim(head.class_axis).constant(), true};
        IndexRange& known = ranges.try_emplace(label_of(head.labels), range).first->second;
        known.count = std::min(known.count, range.count);
    }
    return ranges;
}

ColumnSpec example_of(Value labels, int64_t batch_size) {
    Extents shape = to_extents(labels.shape());
    if (!shape.empty() && shape.front() == batch_size) {
        shape.erase(shape.begin());
    } else if (batch_size != 1) {
        throw bad_input(
            "'{}' would be {} for a batch of {}, with no examples on axis 0; choose another --target or "
            "--class-axis",
            label_of(labels), labels.type(), batch_size);
    }
    return {label_of(labels), labels.dtype(), shape};
}

}  // namespace

void check_range(const Column& column, const IndexRanges& ranges, const Settings& settings) {
    const auto found = ranges.find(column.name());
    if (found == ranges.end()) return;
    const IndexRange& range = found->second;
    if (range.classes) {
        column.check_range(range.count, "classes", settings.classes.ignored.value_or(ignored_label));
    } else {
        column.check_range(range.count, "embeddings");
    }
}

Examples Examples::fit(const Task& task, const Dataset& data, const Sizes& flags, const Log& log,
                       bool with_labels) {
    Examples examples{
        .data = data, .rows = all_rows(data.examples()), .batch = choose_batch_size(task, flags)};
    for (const std::string& name : data.names()) examples.arrays.insert(name);
    std::vector<Column>& columns = examples.columns;
    columns = fit_inputs(data, open_examples(task, flags));
    for (const Column& column : columns)
        examples.inputs.push_back({column.name(), column.dtype(), column.shape()});

    Graph graph;
    Objective objective = probe(graph, task, examples);
    if (with_labels && task.label_evidence.empty()) {
        check_causality(task);
        if (settle_label_evidence(task, objective, examples)) objective = probe(graph, task, examples);
    }
    for (const Value input : objective.forward.inputs) {
        if (!with_labels || std::ranges::count(columns, label_of(input), &Column::name) > 0) continue;
        columns.push_back(fit_labels(data, example_of(input, probed_size(examples)), columns));
    }
    examples.ranges = ranges_of(objective);
    for (const Column& column : columns) {
        for (const std::string& note : column.notes()) log.note(note);
        check_range(column, examples.ranges, task.settings);
    }
    if (examples.batch.widened) examples.batching = choose_batching(task, examples.inputs, log);
    check_divisible(task, examples);
    return examples;
}

Examples Examples::synthetic(const Task& task, const Sizes& flags, const Log& log) {
    Examples examples{.batch = choose_batch_size(task, flags)};
    examples.inputs = default_examples(task, flags, probed_size(examples), log);
    Graph graph;
    examples.ranges = ranges_of(probe(graph, task, examples));
    check_causality(task);
    task.label_evidence.resize(task.targets.size());
    if (examples.batch.widened) examples.batching = choose_batching(task, examples.inputs, log);
    check_divisible(task, examples);
    return examples;
}

std::vector<int64_t> Examples::batch_sizes() const {
    const int64_t count = std::ssize(rows);
    if (is_synthetic() || batch.fixed || count % batch.examples == 0) return {batch.examples};
    if (count < batch.examples) return {count};
    return {batch.examples, count % batch.examples};
}

int64_t Examples::batches_per_epoch() const {
    if (is_synthetic()) return 1;
    return batch.fixed ? std::ssize(rows) / batch.examples : divide_up(std::ssize(rows), batch.examples);
}

void Examples::check_remainder(const Log& log) const {
    const int64_t left_over = std::ssize(rows) % batch.examples;
    if (!batch.fixed || left_over == 0) return;
    if (batches_per_epoch() == 0) {
        throw bad_input(
            "the model fixes its batch at {}, but has only {} to read; add data, or export it with a dynamic "
            "batch",
            batch.largest_part(), counted(left_over, "example"));
    }
    log.warn(fmt::format("the model fixes its batch at {}, so each epoch leaves out the last {} of {}",
                         batch.largest_part(), left_over, counted(std::ssize(rows), "example")));
}

BatchSpec Examples::spec_for(int64_t batch_size, int64_t length) const {
    BatchSpec spec{.offered = arrays, .batching = batching};
    for (size_t i = 0; i < inputs.size(); ++i) {
        Extents& shape = spec.shapes[inputs[i].name] = inputs[i].shape;
        if (length > 0 && columns[i].is_ragged()) shape.front() = length;
        shape.insert(shape.begin(), batch_size);
    }
    return spec;
}

ObjectiveOptions Examples::options_for(int64_t batch_size, bool inference) const {
    return {batched(inputs, batch_size), inference, arrays, batch_size == 1 ? Batching::AsDeclared : batching,
            Purpose::Running};
}

const Column& Examples::column_for(Value input) const {
    const auto column = std::ranges::find(columns, label_of(input), &Column::name);
    ensure(column != columns.end(), "every input has a column");
    return *column;
}

Tensor synthetic_tensor(Value input, const IndexRanges& ranges, uint64_t seed, int64_t skipped) {
    const std::string& name = label_of(input);
    std::vector<uint64_t> words(name.begin(), name.end());
    words.insert(words.end(), {seed, seed >> 32});
    std::seed_seq sequence(words.begin(), words.end());
    std::mt19937_64 random(sequence);
    random.discard(skipped);

    Tensor tensor(input.dtype(), to_extents(input.shape()));
    const auto range = ranges.find(name);
    for (int64_t i = 0; i < tensor.size(); ++i) {
        if (range != ranges.end()) {
            tensor.set_integer(i, static_cast<int64_t>(random() % range->second.count));
        } else if (is_float(tensor.dtype())) {
            tensor.set_number(
                i, static_cast<double>(random() >> 11) * 0x1p-53);  // in [0, 1), as labels may need
        } else {
            tensor.set_integer(i, 1);  // a mask that hides nothing
        }
    }
    return tensor;
}

}  // namespace ortrain
