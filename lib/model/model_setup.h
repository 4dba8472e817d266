#pragma once

#include <filesystem>
#include <set>

#include "base/log.h"
#include "model/folder.h"
#include "model/module.h"

namespace ortrain {

/// The arrays beside a model's inputs that tasks know by name.
constexpr std::string_view labels_name = "labels";
constexpr std::string_view mask_name = "attention_mask";

/// A model with the settings applied to it: its edits, the values that are wanted of it, and the weights that
/// are trained.
struct ModelSetup {
    /// The file as it is, even where it is a training graph.
    static ModelSetup of(const ModelSource& source, Settings settings, const Log& log);

    /// With the targets as its outputs.
    Module module() const;
    std::vector<OnnxValue> needed_inputs() const { return module().inputs(); }

    /// Whether the caller supplies the targets' gradients, in place of a loss.
    bool has_no_loss() const { return settings.has_loss(LabelKind::Gradient); }

    ModelSource source;          ///< from before the edits
    std::filesystem::path path;  ///< of the file that the user named
    Model model;                 ///< with its edits, and its weights found
    Settings settings;
    Names targets;                  ///< the values that the losses read, or the model's own loss
    std::set<std::string> trained;  ///< stored names; a tied copy goes by its original's
};

/// The stored names of the parameters that a flag's glob matches. One that matches nothing is an Error.
Names weights_matching(const Model& model, std::string_view flag, const std::string& pattern);

/// The path with another ending in place of ".onnx" or ".train.onnx".
std::filesystem::path with_ending(const std::filesystem::path& model, std::string_view ending);

}  // namespace ortrain
