#include "train/model_writer.h"

#include "base/files.h"
#include "model/adapter.h"
#include "model/provenance.h"

namespace ortrain {

ModelOutput::ModelOutput(const ModelSetup& setup, const std::filesystem::path& name) : path_(name) {
    const std::filesystem::path& folder = setup.source.folder;
    if (folder.empty() || name.extension() == ".onnx") {
        if (name.empty()) path_ = with_ending(setup.path, ".trained.onnx");
        return;
    }
    if (name.empty()) path_ = proximate(canonical(folder) += ".trained");
    if (!path_.has_filename()) path_ = path_.parent_path();
    folder_.emplace(setup.source, path_);
}

void ModelOutput::prepare() const {
    if (folder_) folder_->prepare();
    const AtomicFile trial(model_file());
}

void ModelOutput::write(const ProgramCache& programs, const std::map<std::string, Tensor>& weights,
                        const std::string& preprocessing) const {
    const Task& task = programs.task();
    task.model.save_trained(model_file(), weights, provenance_of(task, task.record(), preprocessing),
                            folder_ ? folder_->decoder_file() : std::filesystem::path());
    if (folder_)
        folder_->write_files(task.config_changes(programs.first_answer(), output_names(preprocessing)));
}

std::optional<ModelOutput> output_of(const TrainingPlan& plan, const LoopOptions& options) {
    if (plan.training()->examples.is_synthetic()) return std::nullopt;
    return ModelOutput(plan.task(), options.output);
}

ModelWriter::ModelWriter(const TrainingPlan& plan, const LoopOptions& options, const Log& log)
    : plan_(plan),
      options_(options),
      log_(log),
      output_(plan.task(), options.output),
      default_output_(output_.model_file()) {
    if (output_of(plan, options)) {
        output_.prepare();
        claim_output();
    }
    if (!options.adapter.empty()) prepare_adapter(plan.task(), options.adapter);
}

/// A launcher that leaves no trace in the environment shows only in its copies of the command.
void ModelWriter::claim_output() {
    if (is_other(output_.path()) || !claim_.emplace(output_.path()).is_contested()) return;
    const std::string clash = fmt::format("another run is going to write {}", output_.path().string());
    constexpr std::string_view remedy = "To train one model together, start them with mpiexec or srun";
    if (!options_.output.empty()) throw bad_input("{}; give each its own -o. {}", clash, remedy);
    log_.warn(
        fmt::format("{}; each trains alone, and the earlier result will move aside. {}", clash, remedy));
}

void ModelWriter::adopt() {
    default_output_.adopt();
    is_own_ = true;
}

/// An earlier model is of no use without its own configuration.
std::optional<std::filesystem::path> ModelWriter::move_folder_aside() const {
    if (is_own_ || output_.path() == output_.model_file() || !exists(output_.model_file()))
        return std::nullopt;
    std::filesystem::path aside = numbered_name(output_.path());
    rename(output_.path(), aside);
    output_.prepare();
    return aside;
}

void ModelWriter::write(const std::map<std::string, Tensor>& weights) {
    const auto write_model = [&] {
        output_.write(plan_.programs(), weights, plan_.options().format.preprocessing);
    };
    if (!options_.output.empty()) {
        write_model();
    } else {
        const auto tell = [&](const std::filesystem::path& from,
                              const std::optional<std::filesystem::path>& aside) {
            if (aside) log_.note(fmt::format("moved the earlier {} to {}", from.string(), aside->string()));
        };
        tell(output_.path(), move_folder_aside());
        tell(output_.model_file(), default_output_.write(write_model));
        is_own_ = true;
    }
    if (options_.adapter.empty()) return;
    const Task& task = plan_.task();
    const Metadata record = provenance_of(task, task.record(), plan_.options().format.preprocessing);
    if (!save_adapter(task, weights, record, options_.adapter))
        log_.warn(
            "no .onnx_adapter is written, since a function or a subgraph holds a trained layer; export the "
            "model without those");
}

}  // namespace ortrain
