#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "commands/open_task.h"
#include "report/json.h"
#include "tasks/registry.h"

namespace ortrain::cli {
namespace {

struct CheckGradOptions {
    std::filesystem::path model;
    Settings settings;
    GradientCheckOptions check;
    bool json = false;
};

/// The name comes last, so that rows line up without waiting for the longest.
void print_row(const SlopeCheck& check) {
    print_result(fmt::format("{:<4}  gradient {:>13.6e}  differences {:>13.6e}  error {:.1e}  {}",
                             check.passed ? "ok" : "FAIL", check.from_gradient, check.from_differences,
                             check.error, check.name));
}

void check_grad(const CheckGradOptions& options) {
    require_model(options.model, "check-grad");
    const Log log = console_log();
    const TaskPtr task = open_task(ModelSource::open(options.model), options.settings, options.check.data,
                                   options.check.format, log);
    const auto on_check = [&](const SlopeCheck& check) {
        if (!options.json) print_row(check);
    };
    const std::vector<SlopeCheck> checks = check_gradients(task, options.check, on_check, log);
    if (options.json) print_result(gradient_check_json(checks, options.check.tolerance));

    Names failed;
    for (const SlopeCheck& check : checks) {
        if (!check.passed) failed.push_back(check.name);
    }
    if (!failed.empty()) {
        throw over_limit(
            "the gradient of {} is more than {} off its finite differences; if the loss jumps or is "
            "undefined near this point, try {}another --seed",
            quoted_list(failed), options.check.tolerance, task->has_no_loss() ? "" : "other --data or ");
    }
    if (!options.json)
        print_result(fmt::format("{} checked, all within {}", counted(std::ssize(checks), "gradient"),
                                 options.check.tolerance));
}

}  // namespace

Command check_grad_command() {
    const auto options = std::make_shared<CheckGradOptions>();
    Command command{.name = "check-grad",
                    .summary = "Compare the gradients with finite differences, in float64",
                    .example = "ortrain check-grad model.onnx --batch-size 2",
                    .run = [options] { check_grad(*options); }};
    GradientCheckOptions& check = options->check;
    // clang-format off
    command.options.add("General", {
        model_argument("A model or a training graph", options->model),
        single("--data", "PATH", "Check on its first batch. Default: synthetic data", check.data, any_text),
        single("--seed", "N", "For the point and the directions. Default: 0", check.seed, unsigned_integer),
        single("--tolerance", "F", "The largest relative error. Default: 1e-5", check.tolerance, positive_number),
        json_flag(options->json),
    });
    // clang-format on
    declare(command.options, check.format);
    declare_task_options(command.options, options->settings);
    declare_weight_options(command.options, options->settings);
    declare(command.options, check.sizes, gradient_check_batch_size);
    return command;
}

}  // namespace ortrain::cli
