#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "commands/inference.h"

namespace ortrain::cli {
namespace {

struct PredictOptions : InferenceOptions {
    std::filesystem::path model;
    std::filesystem::path output;
};

void write_predictions(const PredictOptions& options) {
    require_model(options.model, "predict");
    const std::string table =
        predict_with_model(ModelSource::open(options.model), options, options.output, console_log());
    print_result(options.output.empty() ? table : "wrote " + options.output.string());
}

}  // namespace

Command predict_command() {
    const auto options = std::make_shared<PredictOptions>();
    Command command{.name = "predict",
                    .summary = "Give a model's answer for each example",
                    .example = "ortrain predict tuned.onnx --data photos/ -o answers.csv",
                    .run = [options] { write_predictions(*options); }};
    // clang-format off
    command.options.add("General", {
        model_argument("A model, or its folder", options->model),
        single("--data", "PATH", "The examples. They need no labels", options->plan.data, any_text),
        output_flag("A CSV file, a folder for images, or an .npz with every probability. Default: CSV on stdout", options->output),
    });
    // clang-format on
    declare(command.options, *options);
    return command;
}

}  // namespace ortrain::cli
