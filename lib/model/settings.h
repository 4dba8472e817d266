#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "losses/loss.h"
#include "model/sizes.h"
#include "onnx/model.h"

namespace ortrain {

enum class BatchNormMode : uint8_t { Train, Frozen };
constexpr std::array<std::string_view, 2> batch_norm_names{"train", "frozen"};

enum class Precision : uint8_t { Fp32, Bf16, Fp16 };
constexpr std::array<std::string_view, 3> precision_names{"fp32", "bf16", "fp16"};

enum class PoolMode : uint8_t { Mean, Cls, None };
constexpr std::array<std::string_view, 3> pool_names{"mean", "cls", "none"};

inline std::string_view format_as(BatchNormMode mode) { return batch_norm_names[static_cast<size_t>(mode)]; }
inline std::string_view format_as(Precision kind) { return precision_names[static_cast<size_t>(kind)]; }
inline std::string_view format_as(PoolMode mode) { return pool_names[static_cast<size_t>(mode)]; }

/// What is trained, and towards what: a member for each flag of that name. Whatever is empty has a default.
///
/// A training graph stores these as they were given, so that it leads to the same choices as its source.
struct Settings {
    std::string task;
    std::map<std::string, std::vector<std::string>> task_options;  ///< by flag, as they were typed

    std::vector<const Loss*> losses;  ///< one for each target, or one for all
    std::vector<std::string> targets;
    std::vector<double> loss_weights;
    std::string loss_output;
    std::optional<int64_t> class_axis;
    ClassOptions classes;

    std::vector<std::string> train;
    std::vector<std::string> freeze;
    TieOptions ties;
    std::vector<std::string> wrt;
    std::optional<BatchNormMode> batch_norm;
    std::optional<Precision> precision;

    std::map<std::string, double> set;

    std::optional<int64_t> new_head;
    std::optional<PoolMode> pool;
    std::vector<std::string> lora;
    std::optional<int64_t> lora_rank;
    std::optional<double> lora_alpha;

    /// For the dimensions that neither a run's own flags nor its data decide.
    Sizes default_sizes;

    bool names_a_loss() const { return !losses.empty() || !loss_output.empty(); }
    bool has_loss(LabelKind kind) const { return std::ranges::count(losses, kind, &Loss::labels) > 0; }

    /// Null where the settings leave it open.
    const Loss* loss_of(size_t target) const {
        return losses.empty() ? nullptr : losses[std::min(target, losses.size() - 1)];
    }

    /// What the precision stores activations as.
    DType activation_type() const;

    /// Takes over each member that `other` sets.
    void override_with(const Settings& other);

    /// Versioned JSON. Text that is damaged is BadInput, and that of a newer version Unsupported.
    std::string serialize() const;
    static Settings parse(const std::string& text);
};

/// Towards what a model is trained, or by what it is scored.
void declare_loss_options(OptionSet& options, Settings& settings);

/// What is trained, and what is added to the model.
void declare_weight_options(OptionSet& options, Settings& settings);

}  // namespace ortrain
