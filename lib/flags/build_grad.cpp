#include "flags/build_grad.h"

#include "flags/groups.h"
#include "ort/artifacts.h"
#include "train/provenance.h"

namespace ortrain::cli {
namespace {

constexpr std::array<std::string_view, 2> format_names{"onnx", "ort-artifacts"};

// clang-format off
void add_ort_flags(Command& command, OrtOptions& ort) {
    Optimizer& optimizer = ort.optimizer;
    command.add_section("Only for --format ort-artifacts", {
        toggle("--output-targets", "A step returns the targets after the loss", ort.output_targets),
        single("--optimizer", "KIND", "adamw (the default), adam or sgd", optimizer.kind,
               one_of<OptimizerKind>(optimizer_names)),
        single("--weight-decay", "F", "For adamw. Default: 0.01", optimizer.weight_decay, any_number),
        single("--momentum", "F", "For sgd, which ONNX Runtime has only with 0", optimizer.momentum, any_number),
        single("--betas", "F,F", "Default: 0.9,0.999", optimizer.betas, number_pair),
        single("--eps", "F", "Default: 1e-8", optimizer.epsilon, any_number),
    });
}
// clang-format on

}  // namespace

void add_build_grad_flags(Command& command, BuildGradOptions& options) {
    // clang-format off
    command.add_section("General", {
        single("--format", "KIND", "onnx (the default), or ort-artifacts for ONNX Runtime's training API",
               options.format, one_of<BuildGradOptions::Format>(format_names)),
    });
    // clang-format on
    add_loss_flags(command, options.settings);
    add_weight_flags(command, options.settings);
    add_size_flags(command, options.settings.default_sizes);
    add_ort_flags(command, options.ort);
}

Names build_grad(const Model& model, const std::filesystem::path& path, const BuildGradOptions& options,
                 const Log& log) {
    const bool for_ort = options.is_for_ort();
    for (const auto& file : for_ort ? ort_artifact_paths(path) : std::vector{path})
        refuse_overwrite("-o", file, {model.path()});
    if (!for_ort && options.ort.output_targets)
        throw bad_input("--output-targets is for --format ort-artifacts; add that, or leave it out");

    const Task task =
        model.recipe() ? Task::of(model, options.settings, log) : load_trained(model, options.settings, log);
    return for_ort ? write_ort_artifacts(task, options.ort, path, log)
                   : write_training_graph(task, path, log);
}

}  // namespace ortrain::cli
