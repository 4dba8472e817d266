#pragma once

#include <map>
#include <string>

#include "losses/loss.h"

namespace ortrain {

/// One answer of a model, and what it is judged by.
struct Head {
    std::string target;
    const Loss* loss = nullptr;  ///< null where a task or the model has its own formula
    int class_axis = 0;
    double weight = 1;
    Value output;      ///< of a module. Its examples must not meet, if a batch is to be divided
    Value prediction;  ///< what the loss reads: the output, or the logits behind it
    Value labels;      ///< the op::Input that it is compared with or, for "none", that holds its gradient
    LossTerms terms;
    int64_t ignored = ignored_label;
    bool is_total = false;    ///< a loss of one number that is a sum over the examples
    bool is_in_nats = false;  ///< so that its size means something
    std::string description;  ///< a sentence for the user

    /// What else a task offers to the metrics, by name.
    std::map<std::string, Value> offers;

    bool takes(LabelKind kind) const { return loss != nullptr && loss->labels == kind; }
    bool has_classes() const { return loss != nullptr && loss->has_classes(); }

    /// Settles the loss, and what it reads: the logits, where the output is probabilities and the loss
    /// applies a softmax or a sigmoid itself.
    void use(const Loss& chosen);

    /// The labels of cross-entropy are class numbers, unless they are distributions over the classes.
    Type labels_type(bool are_distributions = false) const;
};

/// The last axis up to rank 3, as sequences have it, and axis 1 from rank 4, as images do.
int default_class_axis(int rank);

/// The same, unless the output is a distribution over another axis.
int default_class_axis(Value output);

/// By the graph alone: bce-logits for probabilities that stand each for itself; else cross-entropy where the
/// class axis has several entries; else mse.
const Loss& default_loss(Value output, int class_axis);

}  // namespace ortrain
