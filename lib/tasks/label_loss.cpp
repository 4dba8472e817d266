#include "tasks/label_loss.h"

#include <cmath>

#include "data/bind.h"
#include "formats/elements.h"
#include "ops/sources.h"
#include "transform/probabilities.h"

namespace ortrain {
namespace {

/// The labels as a field of the output's own shape, if they have an entry for each of its elements.
std::optional<Field> dense_labels(const Head& head, int64_t batch_size, const Dataset& data,
                                  std::span<const Field> inputs) {
    Extents shape = to_extents(head.output.shape());
    if (!shape.empty() && shape.front() == batch_size) shape.erase(shape.begin());
    try {
        return bind_labels(data, {label_of(head.labels), DType::F32, shape}, inputs);
    } catch (const Error&) {
        return std::nullopt;  // class numbers, or a fault that fitting those will name
    }
}

/// Integers say that they are classes. Floats must show both.
bool are_binary(const Tensor& labels) {
    if (first_outside(labels, value_range(DType::Bool))) return false;
    return !is_float(labels.dtype()) ||
           (first_outside(labels, {0, 1, true}) && first_outside(labels, {1, 2, true}));
}

bool has_amounts(const Tensor& labels) {
    for (int64_t at = 0; at < labels.size(); ++at) {
        if (labels.number(at) < 0 || labels.number(at) > 1) return true;
    }
    return false;
}

/// Whether each row along the classes is one-hot, or probabilities.
bool are_distributions(const Field& labels, int64_t examples, int64_t classes, int64_t inner) {
    constexpr double rounding = 0.02;
    Tensor example(DType::F32, labels.shape());
    const std::span elements = example.elements<const float>();
    for (int64_t row = 0; row < examples; ++row) {
        labels.gather({{&row, 1}}, example.bytes());
        if (std::ranges::any_of(elements, [](float share) { return share < 0; })) return false;
        for (int64_t i = 0; i < std::ssize(elements) / classes; ++i) {
            double total = 0;
            for (int64_t k = 0; k < classes; ++k)
                total += elements[(i / inner * classes + k) * inner + i % inner];
            if (std::abs(total - 1) > rounding) return false;
        }
    }
    return true;
}

}  // namespace

LabelEvidence weigh_labels(const Head& head, int64_t batch_size, const Dataset& data,
                           std::span<const Field> inputs, bool is_open) {
    if (!is_open && !head.takes(LabelKind::Classes)) return {};
    const Value output = head.output;
    const int64_t classes = output.rank() < 2 ? 1 : output.dim(head.class_axis).constant();
    const std::optional<Field> field = dense_labels(head, batch_size, data, inputs);
    if (!field) return classes > 1 ? LabelEvidence{&cross_entropy_loss} : LabelEvidence{};
    if (!data.arrays().contains(field->array())) return {};
    if (head.takes(LabelKind::Binary)) return {head.loss};

    const int64_t inner = product(std::span(output.shape()).subspan(head.class_axis + 1)).constant();
    if (classes > 1 && are_distributions(*field, data.examples(), classes, inner))
        return {&cross_entropy_loss, true};
    if (!is_open) return {};

    if (const size_t names = data.class_names().size(); classes == 1 && names > 2) {
        throw bad_input("{} has {} classes, but '{}' is one number for each example; add --new-head {}",
                        data.source(), names, head.target, names);
    }
    const Tensor& labels = data.arrays().at(field->array());
    if (!are_binary(labels)) return {.loss = &mse_loss, .has_amounts = has_amounts(labels)};
    if (classes > 1 && is_distribution(output, head.class_axis)) {
        throw bad_input(
            "{}: array '{}' marks any number of classes in a row, but '{}' shares one probability among "
            "them; name its logits with --target, or choose --loss mse",
            data.source(), field->array(), head.target);
    }
    return {&bce_logits_loss};
}

}  // namespace ortrain
