#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "commands/build_grad.h"
#include "commands/open_task.h"
#include "report/json.h"

namespace ortrain::cli {
namespace {

using Status = Inspection::Status;

struct InspectOptions {
    std::filesystem::path model;
    Settings settings;
    bool json = false;
};

void print_values(std::string_view title, const std::vector<OnnxValue>& values) {
    std::vector<Names> rows;
    for (const auto& [name, type] : values)
        rows.push_back({name, type ? format_as(*type) : "no tensor of known rank"});
    print_result(fmt::format("{}:\n{}\n", title, format_table("<<", rows)));
}

void print_weights(std::string_view title, const Inspection& inspection,
                   const std::vector<Status>& statuses) {
    std::vector<Names> rows;
    for (const auto& [weight, status, reason] : inspection.weights) {
        if (std::ranges::count(statuses, status) == 0) continue;
        const std::string alias =
            weight.recovered_name.empty() ? "" : fmt::format(" ({})", weight.recovered_name);
        rows.push_back({weight.name + alias,
                        format_as(Type{weight.value.dtype(), to_shape(weight.value.shape())}),
                        reason.empty() ? "" : fmt::format("{}: {}", status, reason)});
    }
    if (rows.empty()) return;
    print_result(fmt::format("{}:\n{}\n", title, format_table("<<<", rows)));
}

void print_verdict(const Inspection& inspection) {
    for (const std::string& sentence : inspection.losses) print_result(sentence);
    const auto [tensors, values] = inspection.count_trained();
    print_result(
        fmt::format("{} to train, with {}", counted(tensors, "parameter"), counted(values, "value")));
    if (inspection.obstacles.empty()) return print_result("no obstacles");
    print_result(counted(std::ssize(inspection.obstacles), "obstacle") + ":");
    for (const std::string& obstacle : inspection.obstacles) print_result("  " + obstacle);
}

void run_inspect(const InspectOptions& options) {
    require_model(options.model, "inspect");
    const Inspection inspection =
        inspect(*open_task(ModelSource::open(options.model), options.settings, console_log()));
    if (options.json) return print_result(inspection_json(inspection));
    print_values("Inputs", inspection.inputs);
    print_values("Outputs", inspection.outputs);
    print_weights("Trained", inspection, {Status::Trained});
    print_weights("Tied", inspection, {Status::Tied});
    print_weights("Left alone", inspection,
                  {Status::Frozen, Status::Unreached, Status::Statistic, Status::Constant});
    print_verdict(inspection);
}

}  // namespace

Command inspect_command() {
    const auto options = std::make_shared<InspectOptions>();
    Command command{.name = "inspect",
                    .summary = "List a model's inputs and parameters, and every obstacle to training it",
                    .example = "ortrain inspect model.onnx --train 'classifier.*'",
                    .run = [options] { run_inspect(*options); }};
    command.options.add(
        "General", {model_argument("A model or a training graph", options->model), json_flag(options->json)});
    declare(command.options, options->settings);
    return command;
}

}  // namespace ortrain::cli
