#pragma once

#include "base/path_claim.h"
#include "onnx/default_output.h"
#include "train/loop_options.h"

namespace ortrain {

/// Where a trained model goes: to a file or, from a folder and unless the name is a file's, to a folder.
class ModelOutput {
public:
    /// With no name, it is beside the model.
    ModelOutput(const ModelSetup& setup, const std::filesystem::path& name);

    /// As the user knows it.
    const std::filesystem::path& path() const { return path_; }
    std::filesystem::path model_file() const { return folder_ ? folder_->model_file() : path_; }

    /// Tries it, so that hours of training do not end in a path that cannot be written.
    void prepare() const;

    /// `preprocessing` is that of the training data, if it had any.
    void write(const ProgramCache& programs, const std::map<std::string, Tensor>& weights,
               const std::string& preprocessing) const;

private:
    std::filesystem::path path_;
    std::optional<OutputFolder> folder_;
};

/// Nothing for synthetic data, from which no model is written.
std::optional<ModelOutput> output_of(const TrainingPlan& plan, const LoopOptions& options);

/// Writes a run's model, and its adapter.
class ModelWriter {
public:
    /// Tries every path. An -o that another run is going to write is an Error.
    ModelWriter(const TrainingPlan& plan, const LoopOptions& options, const Log& log);

    /// Under the default name, another run's model first moves aside.
    void write(const std::map<std::string, Tensor>& weights);

    /// Says that the model that is there already is this run's own.
    void adopt();

private:
    void claim_output();
    std::optional<std::filesystem::path> move_folder_aside() const;

    const TrainingPlan& plan_;
    const LoopOptions& options_;
    const Log& log_;
    ModelOutput output_;
    DefaultOutput default_output_;
    std::optional<PathClaim> claim_;
    bool is_own_ = false;
};

}  // namespace ortrain
