#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace ortrain {

enum class LossKind : uint8_t { CrossEntropy, CausalLm, Mse, L1, Huber, BceLogits, None };

/// As the command line spells them, in the order of LossKind.
constexpr std::array<std::string_view, 7> loss_names{"cross-entropy", "causal-lm",  "mse", "l1",
                                                     "huber",         "bce-logits", "none"};

inline std::string_view format_as(LossKind kind) { return loss_names[static_cast<size_t>(kind)]; }

/// Whether its labels are class numbers.
constexpr bool has_classes(LossKind kind) {
    return kind == LossKind::CrossEntropy || kind == LossKind::CausalLm;
}

/// The class number that counts for nothing, as in PyTorch.
constexpr int64_t ignored_label = -100;

/// For the losses that have classes, as in PyTorch's cross_entropy.
struct ClassOptions {
    std::vector<double> weights;  ///< one for each class, or none
    std::optional<double> smoothing;
    std::optional<int64_t> ignored;  ///< in place of ignored_label
};

/// A loss before its mean is taken, so that batches of any size add up exactly. All are scalars.
struct LossTerms {
    Value sum;
    Value count;    ///< of the terms in the sum, as int64
    Value correct;  ///< how many of them predict their label, as int64; no value for a regression
    Value weight;   ///< of all the terms, where they do not weigh 1 each

    /// Zero where there are no terms.
    Value mean() const;
};

/// The last axis up to rank 3, as sequences have it, and axis 1 from rank 4, as images do.
int default_class_axis(int rank);

/// The same, unless the output is a distribution over another axis.
int default_class_axis(Value output);

/// By the graph alone: bce-logits for probabilities that stand each for itself; else cross-entropy where the
/// class axis has several entries; else mse.
LossKind default_loss(Value output, int class_axis);

/// What the loss reads of a model's output: the logits, where the output is probabilities and the loss
/// applies a softmax or a sigmoid itself, and otherwise the output as it is.
Value prediction_for(LossKind kind, Value output, int class_axis);

/// The labels of cross-entropy are class numbers, unless they are distributions over the classes.
Type labels_type(LossKind kind, Value prediction, int class_axis, bool are_distributions = false);

/// PyTorch's loss of that kind. A half-precision prediction gives a float32 loss.
LossTerms loss_terms(LossKind kind, Value prediction, Value labels, int class_axis,
                     const ClassOptions& options = {});

/// Labels for causal-lm: at each position the next token, or ignored_label at the end and where the mask,
/// which may be no value, hides that token or the position itself. Shifting these leaves the far larger
/// logits whole.
Value next_tokens(Value tokens, Value mask);

}  // namespace ortrain
