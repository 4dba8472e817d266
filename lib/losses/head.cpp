#include "losses/head.h"

#include "transform/probabilities.h"

namespace ortrain {

void Head::use(const Loss& chosen) {
    loss = &chosen;
    prediction = has_classes()              ? softmax_logits(output, class_axis)
                 : takes(LabelKind::Binary) ? sigmoid_logits(output)
                                            : output;
    is_in_nats = weight == 1 && (has_classes() || takes(LabelKind::Binary));
}

Type Head::labels_type(bool are_distributions) const {
    Shape shape = prediction.shape();
    if (!has_classes() || are_distributions) return {at_least_float32(prediction.dtype()), shape};
    shape.erase(shape.begin() + class_axis);
    return {DType::I64, shape};
}

int default_class_axis(int rank) { return rank >= 4 ? 1 : std::max(rank - 1, 0); }

int default_class_axis(Value output) {
    const int usual = default_class_axis(output.rank());
    if (output.rank() < 3 || is_distribution(output, usual)) return usual;
    for (int axis = 1; axis < output.rank(); ++axis) {
        if (output.dim(axis) != 1 && is_distribution(output, axis)) return axis;
    }
    return usual;
}

const Loss& default_loss(Value output, int class_axis) {
    if (is_probability(output) && !is_distribution(output, class_axis)) return bce_logits_loss;
    // The one axis of a vector is its batch.
    return output.rank() >= 2 && output.dim(class_axis) != 1 ? cross_entropy_loss : mse_loss;
}

}  // namespace ortrain
