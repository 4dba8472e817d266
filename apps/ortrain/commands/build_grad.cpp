#include "commands/build_grad.h"

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "base/error.h"
#include "onnx/default_output.h"
#include "onnx/file/training_graph.h"
#include "ort/artifacts.h"

namespace ortrain::cli {
namespace {

namespace fs = std::filesystem;

struct Options : BuildGradOptions {
    fs::path model;
    fs::path output;
};

/// Whether build-grad could make the file again.
bool is_replaceable(const fs::path& path) {
    try {
        return is_as_built(read_model(path));
    } catch (const Error&) {
        return false;
    }
}

/// ONNX Runtime's training saves into such a folder, so its files may be anyone's work.
std::optional<fs::path> move_artifacts_aside(const fs::path& folder) {
    std::optional<fs::path> aside;
    for (const fs::path& file : ort_artifact_paths(folder)) {
        for (const fs::path& part : {file, fs::path(file) += ".data"}) {
            if (!fs::exists(part)) continue;
            if (!aside) fs::create_directory(aside.emplace(numbered_name(folder)));
            fs::rename(part, *aside / part.filename());
        }
    }
    return aside;
}

void run(const Options& options) {
    require_model(options.model, "build-grad");
    const ModelSource model = ModelSource::open(options.model);
    const fs::path path =
        options.output.empty()
            ? with_ending(model.model.path(), options.is_for_ort() ? ".artifacts" : ".train.onnx")
            : options.output;
    const auto build = [&] {
        for (const std::string& sentence : build_grad(model, path, options, console_log()))
            print_result(sentence);
    };
    const auto tell = [&](const std::optional<fs::path>& aside) {
        if (aside) print_note(fmt::format("moved the earlier {} to {}", path.string(), aside->string()));
    };
    if (!options.output.empty()) {
        build();
    } else if (options.is_for_ort()) {
        tell(move_artifacts_aside(path));
        build();
    } else {
        DefaultOutput output(path);
        if (is_replaceable(path)) output.adopt();
        tell(output.write(build));
    }
    print_result(fmt::format("wrote {}", path.string()));
}

}  // namespace

Command build_grad_command() {
    const auto options = std::make_shared<Options>();
    Command command{.name = "build-grad",
                    .summary = "Write a model's loss and gradients as standard ONNX",
                    .example = "ortrain build-grad model.onnx --loss cross-entropy --freeze 'embeddings.*'",
                    .run = [options] { run(*options); }};
    // clang-format off
    command.options.add("General", {
        model_argument("Any ONNX model", options->model),
        output_flag("Default: <model>.train.onnx, or the folder <model>.artifacts", options->output),
    });
    // clang-format on
    declare(command.options, *options);
    return command;
}

}  // namespace ortrain::cli
