#include "inputs/examples.h"

#include <random>

#include "data/bind.h"
#include "model/fixed_batch.h"
#include "ops/sources.h"
#include "tasks/next_tokens.h"

namespace ortrain {
namespace {

/// A batch that the model takes as it stands.
int64_t trial_size(const Examples& examples) {
    return examples.batch.widened ? 1 : examples.batch.largest_part();
}

/// The objective for such a batch, built to learn what it asks of the data.
Objective trial_objective(Graph& graph, const Examples& examples) {
    Objective objective =
        build_objective(graph, *examples.task, examples.options_for(trial_size(examples), true));
    try {
        check_positions(objective.results());
    } catch (const Error& error) {
        throw error.within(examples.task->path.string());
    }
    return objective;
}

/// Lets the task decide what it left to the data. Returns its objective.
Objective settle(Graph& graph, Examples& examples) {
    Objective objective = trial_objective(graph, examples);
    const Dataset* labelled = examples.has_loss && examples.data ? &*examples.data : nullptr;
    const auto [settled, differs] =
        examples.task->settled({objective, trial_size(examples), examples.inputs, examples.fields, labelled});
    if (!settled) return objective;
    if (examples.has_loss) check_causality(*settled);
    examples.task = settled;
    return differs ? trial_objective(graph, examples) : objective;
}

IndexRanges ranges_of(const Objective& objective) {
    IndexRanges ranges = index_ranges(objective.results());
    // Labels may be shifted or masked on their way to the loss, which hides them from index_ranges().
    for (const Head& head : objective.answers) {
        if (!head.has_classes() || !head.labels || is_float(head.labels.dtype())) continue;
        const IndexRange range{head.output.dim(head.class_axis).constant(), true};
        IndexRange& known = ranges.try_emplace(label_of(head.labels), range).first->second;
        known.count = std::min(known.count, range.count);
    }
    return ranges;
}

FieldSpec example_of(Value labels, int64_t batch_size) {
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

/// The model's own inputs, each as the first field that feeds it.
std::vector<FieldSpec> model_inputs(const Examples& examples) {
    std::vector<FieldSpec> inputs;
    for (const OnnxValue& input : examples.task->needed_inputs()) {
        auto field = std::ranges::find(examples.inputs, input.name, &FieldSpec::name);
        if (field == examples.inputs.end()) {
            field = std::ranges::find_if(examples.inputs, [&](const FieldSpec& each) {
                return each.name.ends_with("." + input.name);
            });
        }
        inputs.emplace_back(*field).name = input.name;
    }
    return inputs;
}

/// For a model that fixes its batch at 1. Says which it is.
Batching choose_batching(const Examples& examples, const Log& log) {
    const Task& task = *examples.task;
    const std::optional<std::string> fault = why_not_freed(task.module(), model_inputs(examples));
    if (!fault) {
        log.note(
            "freed the batch, which the model fixes at 1, to run many examples at once; the saved model "
            "keeps it");
        return Batching::Freed;
    }
    if (task.spans_batch() && examples.has_loss) {
        throw unsupported(
            "{} fixes its batch at 1, and {}; {} compares the examples of a batch, so export it with a "
            "dynamic one",
            task.path.string(), *fault, task.name());
    }
    log.warn(
        fmt::format("the model fixes its batch at 1, and it cannot be freed: {}. Each step accumulates "
                    "single examples, which is slower; an export with a dynamic batch avoids that",
                    *fault));
    return Batching::Accumulated;
}

}  // namespace

void check_range(const Field& field, const IndexRanges& ranges, const Settings& settings) {
    const auto found = ranges.find(field.name());
    if (found == ranges.end()) return;
    const IndexRange& range = found->second;
    if (range.classes) {
        field.check_range(range.count, "classes", settings.classes.ignored.value_or(ignored_label));
    } else {
        field.check_range(range.count, "embeddings");
    }
}

Examples Examples::bind(const TaskPtr& task, const Dataset& data, const Sizes& flags, const Log& log,
                        bool with_labels) {
    Examples examples{.task = task,
                      .data = data,
                      .has_loss = with_labels,
                      .rows = all_rows(data.examples()),
                      .batch = choose_batch_size(*task, flags)};
    for (const std::string& name : data.names()) examples.offered.insert(name);
    std::vector<Field>& fields = examples.fields;
    fields = bind_inputs(data, task->input_fields(open_examples(*task, flags), examples.offered));
    for (const Field& field : fields) examples.inputs.push_back({field.name(), field.dtype(), field.shape()});

    Graph graph;
    const Objective objective = settle(graph, examples);
    for (const Value input : objective.forward.inputs) {
        if (!with_labels || std::ranges::count(fields, label_of(input), &Field::name) > 0) continue;
        fields.push_back(bind_labels(data, example_of(input, trial_size(examples)), fields));
    }
    examples.is_labelled = fields.size() > 1 && (objective.answers.front().labels ||
                                                 std::ranges::count(fields, labels_name, &Field::name) > 0);
    examples.ranges = ranges_of(objective);
    for (const Field& field : fields) {
        for (const std::string& note : field.notes()) log.note(note);
        check_range(field, examples.ranges, examples.task->settings);
    }
    if (examples.batch.widened) examples.batching = choose_batching(examples, log);
    return examples;
}

Examples Examples::synthetic(const TaskPtr& task, const Sizes& flags, const Log& log) {
    Examples examples{.task = task, .batch = choose_batch_size(*task, flags)};
    examples.inputs = task->input_fields(default_examples(*task, flags, trial_size(examples), log), {});
    Graph graph;
    examples.ranges = ranges_of(settle(graph, examples));
    if (examples.batch.widened) examples.batching = choose_batching(examples, log);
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

BatchSpec Examples::spec_for(int64_t batch_size, const Lengths& lengths) const {
    BatchSpec spec{.examples = batch_size, .offered = offered, .batching = batching};
    for (size_t i = 0; i < inputs.size(); ++i) {
        Extents& shape = spec.shapes[inputs[i].name] = inputs[i].shape;
        shape.insert(shape.begin(), batch_size);
        if (!is_synthetic()) shape = fields[i].batch_shape(batch_size, lengths);
    }
    return spec;
}

ObjectiveOptions Examples::options_for(int64_t batch_size, bool inference) const {
    return {{batched(inputs, batch_size), inference, batch_size == 1 ? Batching::AsDeclared : batching,
             Purpose::Running},
            offered,
            has_loss};
}

const Field& Examples::field_for(Value input) const {
    const auto field = std::ranges::find(fields, label_of(input), &Field::name);
    ensure(field != fields.end(), "every input has a field");
    return *field;
}

bool mark_named_rows(const Examples& examples, Value input, std::vector<bool>& is_named) {
    if (examples.data->is_random()) return false;
    const Field& field = examples.field_for(input);
    const ExampleLengths own = examples.data->lengths();
    // With more rows than this, gathering them in each step would take the memory that their moments save.
    int64_t room = std::ssize(is_named) / 3 - std::ranges::count(is_named, true);
    for (const int64_t& row : examples.rows) {
        Lengths lengths(own.size());
        for (const auto [axis, length] : field.ragged_axes())
            lengths[length] = std::min<int64_t>(own[length][row] + 1, field.shape()[axis]);
        const Tensor ids(field.dtype(), field.batch_shape(1, lengths));
        field.gather({{&row, 1}, lengths}, ids.bytes());
        for (const int64_t id : ids.integers()) {
            if (id < 0 || id >= std::ssize(is_named) || (!is_named[id] && --room < 0)) return false;
            is_named[id] = true;
        }
    }
    return true;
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
