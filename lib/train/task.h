#pragma once

#include <filesystem>
#include <set>

#include "onnx/model.h"
#include "train/log.h"
#include "train/settings.h"
#include "train/wording.h"

namespace ortrain {

/// What a target's labels say of its loss.
struct LabelEvidence {
    std::optional<LossKind> loss;    ///< that they call for, where the settings name none
    bool are_distributions = false;  ///< one-hot or soft rows, in place of class numbers

    bool operator==(const LabelEvidence&) const = default;
};

/// A model with the settings applied to it: which values the loss reads, and which weights are trained.
struct Task {
    /// The file as it is, even where it is a training graph.
    static Task of(const Model& model, Settings settings, const Log& log);

    /// For a training graph, the task that it was built from, with `settings` overriding the stored ones.
    static Task load(const std::filesystem::path& path, const Settings& settings, const Log& log);
    static Task load(const Model& model, const Settings& settings, const Log& log);

    /// The inputs that the targets depend on, in the model's order. All have a type.
    std::vector<OnnxValue> needed_inputs() const;

    /// Whether the caller supplies the targets' gradients, in place of a loss.
    bool has_no_loss() const { return !settings.losses.empty() && settings.losses[0] == LossKind::None; }

    std::filesystem::path path;  ///< of the file that the user named
    Model model;                 ///< with its weights found
    Settings settings;
    Names targets;                  ///< the values that the losses read, or the model's own loss
    std::set<std::string> trained;  ///< stored names; a tied copy goes by its original's

    /// For each target. The first Examples that are fitted to the task settle it, once, so that validation
    /// data cannot choose another loss.
    mutable std::vector<LabelEvidence> label_evidence;
};

/// The stored names of the parameters that a flag's glob matches. One that matches nothing is an Error.
Names weights_matching(const Model& model, std::string_view flag, const std::string& pattern);

/// The path with another ending in place of ".onnx" or ".train.onnx".
std::filesystem::path with_ending(const std::filesystem::path& model, std::string_view ending);

}  // namespace ortrain
