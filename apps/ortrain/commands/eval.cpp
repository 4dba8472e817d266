#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/progress.h"
#include "base/overwrite.h"
#include "commands/inference.h"
#include "model/run_once.h"
#include "report/json.h"

namespace ortrain::cli {
namespace {

struct EvalOptions : InferenceOptions {
    std::filesystem::path model;
    std::filesystem::path feed;
    std::filesystem::path outputs;
    bool json = false;
};

void score(const EvalOptions& options, const Log& log) {
    if (!options.outputs.empty())
        throw bad_input("--save-outputs goes with --feed, not --data; give --feed IN.npz");
    const Evaluation evaluation = evaluate_model(ModelSource::open(options.model), options, log);
    print_result(options.json ? evaluation_json(evaluation) : format_evaluation(evaluation));
}

void run_feed(const EvalOptions& options, const Log& log) {
    if (options.outputs.empty())
        throw bad_input("--feed needs a file for the results; add --save-outputs OUT.npz");
    refuse_overwrite("--save-outputs", options.outputs, {options.feed});
    const Model model = ModelSource::open(options.model).model;
    refuse_overwrite("--save-outputs", options.outputs, model.files());
    const Arrays outputs = run_once(model, read_npz(options.feed), options.plan.provider, log);
    write_npz(options.outputs, outputs);
    if (options.json) return print_result(outputs_json(outputs, options.outputs));
    std::vector<Names> rows;
    for (const auto& [name, tensor] : outputs) {
        rows.push_back({name, fmt::format("{}{}", tensor.dtype(), format_extents(tensor.shape()))});
    }
    print_result(format_table("<<", rows) + "wrote " + options.outputs.string());
}

void eval(const EvalOptions& options) {
    require_model(options.model, "eval");
    if (options.plan.data.empty() == options.feed.empty()) {
        throw bad_input("give either --data PATH to score the model, or --feed IN.npz to run it once");
    }
    open_provider(options.plan.provider);  // one that is absent is reported before anything is read
    (options.feed.empty() ? score : run_feed)(options, console_log());
}

}  // namespace

Command eval_command() {
    const auto options = std::make_shared<EvalOptions>();
    Command command{.name = "eval",
                    .summary = "Score a model on data, or run any graph once",
                    .example = "ortrain eval tuned.onnx --data test.npz",
                    .run = [options] { eval(*options); }};
    // clang-format off
    command.options.add("General", {
        model_argument("A model, its folder or a training graph", options->model),
        single("--data", "PATH", "Give the loss and the scores on this", options->plan.data, any_text),
        single("--feed", "FILE", "Run the graph as written, on the arrays of this .npz", options->feed, any_text),
        single("--save-outputs", "FILE", "The .npz for the outputs of --feed", options->outputs, any_text),
        json_flag(options->json),
    });
    // clang-format on
    declare(command.options, *options);
    return command;
}

}  // namespace ortrain::cli
