#pragma once

#include "tasks/task.h"

namespace ortrain {

/// One call of the model, with each target compared with its labels, or else taken as the loss itself. It is
/// what classify, regress and causal-lm share. Until one of them is named, the labels decide which it is.
class Supervised final : public Task {
public:
    /// With `admitted` losses, one that takes other labels is an Error, and the default is among them.
    explicit Supervised(ModelSetup setup, std::vector<const Loss*> admitted = {});

    void add_needs(DataNeeds& needs) const override;
    Settled settled(const Trial& trial) const override;
    Objective objective(Batch& batch) const override;
    std::string_view name() const override;
    Settings record() const override;
    ConfigChanges config_changes(const Head& answer, const Names& output_names) const override;
    const Illustrator* illustrator() const override;

private:
    const Loss* admit(const Loss* loss) const;
    Head make_head(Batch& batch, size_t index, Value output) const;
    void add_loss(Batch& batch, size_t index, Head& head) const;
    std::string describe(const Head& head) const;

    std::vector<const Loss*> admitted_;
    bool is_default_;                      ///< whether its losses were left open
    std::vector<bool> are_distributions_;  ///< the labels of each target, once it is settled
};

/// The task that a loss belongs to.
std::string_view task_of(const Loss& loss);

/// For a task with a loss of its own, which the flags that shape a --loss would leave as it is.
void refuse_loss_flags(const Settings& settings, std::string_view task);

/// By --class-axis, or else by the output.
int class_axis_of(const Head& head, const Settings& settings);

/// The terms of a loss that a graph computes itself, for each example or for all.
LossTerms terms_of_own_loss(Value loss);

}  // namespace ortrain
