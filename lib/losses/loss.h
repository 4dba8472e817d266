#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace ortrain {

/// What a loss compares a prediction with.
enum class LabelKind : uint8_t {
    Classes,     ///< a class number, or a distribution over the classes
    NextTokens,  ///< classes, each of which is the token that follows
    Binary,      ///< a number from 0 to 1 for each logit
    Numbers,
    Gradient,  ///< nothing: the caller supplies the prediction's gradient
};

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

/// What a loss's formula takes. The prediction is float32 or float64.
struct LossInputs {
    Value prediction;
    Value labels;
    int class_axis = 0;
    ClassOptions classes;
};

/// One value of --loss. Each has a file in this folder, and a line in all_losses().
struct Loss {
    std::string_view name;
    LabelKind labels = LabelKind::Numbers;
    LossTerms (*terms)(const LossInputs&) = nullptr;

    bool has_classes() const { return labels == LabelKind::Classes || labels == LabelKind::NextTokens; }
};

std::span<const Loss* const> all_losses();

/// Null where there is none of that name.
const Loss* find_loss(std::string_view name);

// Those that a task may choose by default.
extern const Loss cross_entropy_loss;
extern const Loss causal_lm_loss;
extern const Loss mse_loss;
extern const Loss bce_logits_loss;

/// The terms of a loss that has one for each element.
LossTerms each_element(Value losses, Value correct = {});

/// How many elements are true, as int64.
Value count_true(Value condition);

/// Losses are never computed in fp16 or bf16.
DType at_least_float32(DType dtype);
Value at_least_float32(Value x);

}  // namespace ortrain
