#pragma once

#include "inputs/evidence/probe.h"

namespace ortrain {

/// The model's loss on one sample of labelled examples, with its input scaled in several ways.
class LossTrial {
public:
    /// The sample has `most` examples, or as many as so many `ways` of running it can afford.
    LossTrial(const Task& task, const Examples& examples, int threads, int64_t ways, int64_t most);

    int64_t examples() const { return std::ssize(batches_) * probe_.batch_size(); }
    bool classifies() const { return loss().has_classes(); }

    /// The loss of the best guess that ignores the input.
    double baseline() const;

    /// On the examples of a field, each batch of which may be changed first.
    double loss_on(const Field& field, const std::function<void(Tensor&)>& change = nullptr);

private:
    const Field& labels() const;
    const Loss& loss() const;  ///< a guess, for a model's own loss

    const Examples& examples_;
    Head head_;
    Probe probe_;
    std::vector<Rows> batches_;
};

}  // namespace ortrain
