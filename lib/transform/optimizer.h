#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>

#include "graph/computation.h"

namespace ortrain {

enum class OptimizerKind : uint8_t { AdamW, Adam, Sgd, Lamb };

/// As the command line spells them, in the order of OptimizerKind.
constexpr std::array<std::string_view, 4> optimizer_names{"adamw", "adam", "sgd", "lamb"};

inline std::string_view format_as(OptimizerKind kind) { return optimizer_names[static_cast<size_t>(kind)]; }

/// What is left unset takes PyTorch's default.
struct Optimizer {
    OptimizerKind kind = OptimizerKind::AdamW;
    std::optional<double> weight_decay;
    std::vector<std::string> no_decay;  ///< globs
    bool no_decay_1d = false;           ///< spares biases and the scales of norms
    std::optional<double> clip_norm;    ///< of all gradients together

    // For SGD.
    std::optional<double> momentum;
    bool nesterov = false;

    // For the others.
    std::optional<std::pair<double, double>> betas;
    std::optional<double> epsilon;
    int64_t bits = 32;  ///< of each moment of a large weight: 32 or 8

    /// Whether the state of a row whose gradient is always zero stays zero, and so need not exist.
    bool ignores_unused_rows(bool decays) const;

    /// A setting that is out of range, or belongs to another kind, is an Error.
    void check() const;
};

/// Where training stands, as float64 scalars. They are inputs, so one compiled step serves every step.
struct OptimizerClock {
    Value step;  ///< from 1
    Value learning_rate;
    Value head_learning_rate;  ///< for the trainees of a new head
    Value clip_norm;           ///< where the optimizer clips
    Value loss_scale;          ///< that the gradients carry, or no value
    Value allowed;             ///< a bool without which nothing changes, or no value
};

/// A weight as the optimizer sees it: whole, this rank's share of it, or the rows of it that are in use.
struct Trainee {
    std::string name;
    Value weights;
    Value gradient;
    bool decays = true;
    bool is_head = false;
    bool is_share = false;
    bool is_table = false;  ///< whose rows are looked up, so that their moments differ too widely for 8 bits

    /// Where the weights are some rows of a table: that table, whose other rows only decay, and those rows.
    Value table;
    Value rows;
};

/// Adds up scalars that each rank computed from its shares.
using SumOverRanks = std::function<Values(const Values&)>;

/// The size of the gradients before clipping, without the loss scale.
template <class Number>
struct GradientSize {
    Number norm{};  ///< of all together

    /// The 1-norms, which say how fast the loss falls when every element moves downhill at the same pace.
    Number body_slope{};
    Number head_slope{};
};

struct OptimizerStep {
    Values weights;                          ///< for each trainee, or its table
    std::vector<Computation::Update> state;  ///< of each op::State, which is labelled <trainee>.<role>
    Value applied;                           ///< a bool that is false where nothing changed, or no value
    GradientSize<Value> gradient;            ///< no values, unless the optimizer clips
};

OptimizerStep optimize(const Optimizer& optimizer, const OptimizerClock& clock,
                       std::span<const Trainee> trainees, const SumOverRanks& sum_over_ranks = nullptr);

/// Their sum, which touches only the rows that were used where the gradient is that of a table.
Value add_gradient(Value total, Value gradient);

}  // namespace ortrain
