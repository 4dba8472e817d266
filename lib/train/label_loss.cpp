#include "train/label_loss.h"

#include <cmath>

#include "data/elements.h"
#include "data/fit.h"
#include "ops/sources.h"
#include "transform/probabilities.h"

namespace ortrain {
namespace {

/// The labels as a column of the output's own shape, if they have an entry for each of its elements.
std::optional<Column> dense_labels(const Head& head, int64_t batch_size, const Dataset& data,
                                   std::span<const Column> inputs) {
    Extents shape = to_extents(head.output.shape());
    if (!shape.empty() && shape.front() == batch_size) shape.erase(shape.begin());
    try {
        return fit_labels(data, {label_of(head.labels), DType::F32, shape}, inputs);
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

/// Whether each row along the classes is one-hot, or probabilities.
bool are_distributions(const Column& labels, int64_t examples, int64_t classes, int64_t inner) {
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
                           std::span<const Column> inputs, const Settings& settings) {
    const bool is_open = settings.losses.empty() && head.kind;
    if (!is_open && head.kind != LossKind::CrossEntropy) return {};
    const Value output = head.output;
    const int64_t classes = output.rank() < 2 ? 1 : output.dim(head.class_axis).constant();
    const std::optional<Column> column = dense_labels(head, batch_size, data, inputs);
    if (!column) return classes > 1 ? LabelEvidence{LossKind::CrossEntropy} : LabelEvidence{};
    if (!data.arrays().contains(column->array())) return {};
    if (head.kind == LossKind::BceLogits) return {head.kind};

    const int64_t inner = product(std::span(output.shape()).subspan(head.class_axis + 1)).constant();
    if (classes > 1 && are_distributions(*column, data.examples(), classes, inner))
        return {LossKind::CrossEntropy, true};
    if (!is_open) return {};

    if (const size_t names = data.class_names().size(); classes == 1 && names > 2) {
        throw bad_input("{} has {} classes, but '{}' is one number for each example; add --new-head {}",
                        data.source(), names, head.target, names);
    }
    if (!are_binary(data.arrays().at(column->array()))) return {LossKind::Mse};
    if (classes > 1 && is_distribution(output, head.class_axis)) {
        throw bad_input(
            "{}: array '{}' marks any number of classes in a row, but '{}' shares one probability among "
            "them; name its logits with --target, or choose --loss mse",
            data.source(), column->array(), head.target);
    }
    return {LossKind::BceLogits};
}

}  // namespace ortrain
