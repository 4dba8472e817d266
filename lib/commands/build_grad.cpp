#include "commands/build_grad.h"

#include "base/overwrite.h"
#include "commands/open_task.h"
#include "ort/artifacts.h"
#include "tasks/registry.h"

namespace ortrain {
namespace {

constexpr std::array<std::string_view, 2> format_names{"onnx", "ort-artifacts"};

// clang-format off
void declare_ort(OptionSet& options, OrtOptions& ort) {
    Optimizer& optimizer = ort.optimizer;
    options.add("Only for --format ort-artifacts", {
        toggle("--output-targets", "A step returns the targets after the loss", ort.output_targets),
        single("--optimizer", "KIND", "adamw (the default), adam or sgd", optimizer.kind,
               one_of<OptimizerKind>(optimizer_names)),
        single("--weight-decay", "F", "AdamW's weight decay. Default: 0.01", optimizer.weight_decay, any_number),
        single("--momentum", "F", "SGD's momentum, which ONNX Runtime has only with 0", optimizer.momentum, any_number),
        single("--betas", "F,F", "The decay rates of Adam's moments. Default: 0.9,0.999", optimizer.betas, number_pair),
        single("--eps", "F", "Adam's epsilon. Default: 1e-8", optimizer.epsilon, any_number),
    });
}
// clang-format on

}  // namespace

void declare(OptionSet& options, Settings& settings) {
    declare_task_options(options, settings);
    declare_weight_options(options, settings);
    declare(options, settings.default_sizes);
}

void declare(OptionSet& options, BuildGradOptions& build) {
    // clang-format off
    options.add("General", {
        single("--format", "KIND", "onnx (the default), or ort-artifacts for ONNX Runtime's training API",
               build.format, one_of<BuildGradOptions::Format>(format_names)),
    });
    // clang-format on
    declare(options, build.settings);
    declare_ort(options, build.ort);
}

Names build_grad(const ModelSource& source, const std::filesystem::path& path,
                 const BuildGradOptions& options, const Log& log) {
    const bool for_ort = options.is_for_ort();
    if (!for_ort && options.ort.output_targets)
        throw bad_input("--output-targets is for --format ort-artifacts; add that, or leave it out");

    // A training graph is taken for a model like any other, so that its own gradient can be built.
    const TaskPtr task = source.model.recipe() ? make_task(ModelSetup::of(source, options.settings, log))
                                               : open_task(source, options.settings, log);
    std::vector<std::filesystem::path> sources{task->path};
    for (const Module& frozen : task->frozen_modules())
        std::ranges::copy(frozen.model.files(), back_inserter(sources));
    for (const auto& file : for_ort ? ort_artifact_paths(path) : std::vector{path})
        refuse_overwrite("-o", file, sources);
    return for_ort ? write_ort_artifacts(*task, options.ort, path, log)
                   : write_training_graph(*task, path, log);
}

}  // namespace ortrain
