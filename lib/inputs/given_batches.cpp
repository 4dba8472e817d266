#include "inputs/given_batches.h"

#include "ops/sources.h"

namespace ortrain {
namespace {

constexpr const char* source = "the batch";

void check_is_exact(const Field& field, const Arrays& batch, int64_t examples) {
    if (field.array() != field.name()) throw bad_input("{} has no array '{}'; add it", source, field.name());
    const Tensor& given = batch.at(field.name());
    Extents shape = field.shape();
    shape.insert(shape.begin(), examples);
    if (given.dtype() == field.dtype() && given.shape() == shape) return;
    throw bad_input("{}: array '{}' is {}{}; make it {}{}", source, field.name(), given.dtype(),
                    format_extents(given.shape()), field.dtype(), format_extents(shape));
}

}  // namespace

GivenBatches::GivenBatches(TaskPtr task, Inputs data) : task_(std::move(task)) {
    std::set<std::string> names;
    for (const OnnxValue& input : task_->model.graph().inputs) names.insert(input.name);
    for (const Value input : data) names.insert(label_of(input));
    if (task_->settings.has_loss(LabelKind::NextTokens))
        names.insert({std::string(labels_name), std::string(mask_name)});
    known_.assign(names.begin(), names.end());
}

void GivenBatches::check_names(const Arrays& batch, std::span<const Field> bound) const {
    for (const auto& [name, tensor] : batch) {
        if (std::ranges::binary_search(known_, name) || std::ranges::count(bound, name, &Field::name) > 0)
            continue;
        throw bad_input("{} has an array '{}', which nothing reads; {}", source, name,
                        suggestion(name, known_));
    }
}

/// A task may read more arrays than its typical batch has. But a misspelt name is the likeliest cause of a
/// fault.
Examples GivenBatches::bind(const Arrays& batch, const Log& log, bool with_labels) const {
    if (batch.empty()) throw bad_input("{} has no arrays; give {}", source, quoted_list(known_));
    try {
        const Dataset data(source, batch);
        return Examples::bind(task_, data, {.batch_size = data.examples()}, {.warn = log.warn}, with_labels);
    } catch (const Error&) {
        check_names(batch, {});
        throw;
    }
}

GivenBatches::Form GivenBatches::form_of(const Arrays& batch, const Log& log, bool with_labels) const {
    const Examples examples = bind(batch, log, with_labels);
    check_names(batch, examples.fields);
    const Dataset& data = *examples.data;
    Form form{.spec = examples.spec_for(data.examples()), .ranges = examples.ranges};
    for (const Field& field : examples.fields) {
        check_is_exact(field, batch, data.examples());
        form.fields.push_back({field.name(), field.dtype(), field.shape()});
    }
    return form;
}

Feed GivenBatches::feed(const Arrays& batch, const Log& log, bool with_labels) {
    decltype(forms_)::key_type::first_type types;
    for (const auto& [name, tensor] : batch) types.emplace_back(name, tensor.dtype(), tensor.shape());
    auto known = forms_.find({types, with_labels});
    if (known == forms_.end())
        known = forms_.emplace(std::pair(types, with_labels), form_of(batch, log, with_labels)).first;

    const Form& form = known->second;
    for (const FieldSpec& wanted : form.fields) {
        const Field checked(source, wanted.name, batch.at(wanted.name), wanted, Field::Role::Input);
        check_range(checked, form.ranges, task_->settings);
    }
    return {form.spec, all_rows(form.spec.examples), [&batch](const Step& step, Executor& executor) {
                for (const Value input : step.data)
                    executor.write(label_of(input),
                                   batch.at(label_of(input)).reshaped(to_extents(input.shape())));
            }};
}

}  // namespace ortrain
