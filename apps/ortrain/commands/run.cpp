#include <csignal>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/process.h"
#include "apps/ortrain/profile_table.h"
#include "apps/ortrain/progress.h"
#include "apps/ortrain/run_flags.h"
#include "report/json.h"
#include "train/ranks.h"

namespace ortrain::cli {
namespace {

void print_report(const RunReport& report) {
    if (report.last.step == 0) return;
    print_result(fmt::format("{} on {} in {}; the last step's loss was {}",
                             counted(report.last.step - report.resumed_steps, "step"),
                             counted(report.examples, "example"), format_duration(report.seconds),
                             format_loss(report.last.loss)));
    if (report.last.loss_scale) {
        print_result(fmt::format("{} overflowed float16 and changed nothing; the last loss scale was {}",
                                 counted(report.skipped_steps, "step"), *report.last.loss_scale));
    }
    if (report.best_step) {
        print_result(fmt::format("{}the best model was that of step {}",
                                 report.stopped_early ? "stopped early; " : "",
                                 with_commas(*report.best_step)));
    }
    if (report.evaluation_before && report.evaluation)
        print_result("before training: " + format_evaluation(*report.evaluation_before));
    if (report.evaluation) print_result("validation " + format_evaluation(*report.evaluation));
    if (!report.output.empty()) print_result("wrote " + report.output.string());
    print_result(fmt::format("peak memory: {} planned, {} measured", format_bytes(report.planned_bytes),
                             report.measured_bytes ? format_bytes(*report.measured_bytes) : "not"));
}

void train_model(RunFlags options) {
    const Log log = console_log();
    if (world()) {
        world()->monitor().set_timeout(options.rank_timeout);
        take_place(*world(), options.plan);
    }
    const TrainingPlan plan = options.compile(log);
    Progress progress;
    Profile profile;
    LoopOptions& loop = options.loop;
    if (options.profile) loop.profile = &profile;
    loop.interrupt = &catch_interrupts();

    const RunReport report = run(plan, options, progress, log, world());
    if (profile.steps() > 0) print_note(format_profile(profile, profile.measure_peaks()));
    options.json ? print_result(run_json(report)) : print_report(report);
    if (report.interrupted) throw Interrupted{*loop.interrupt != 0 ? loop.interrupt->load() : SIGTERM};
}

}  // namespace

Command run_command() {
    const auto options = std::make_shared<RunFlags>();
    Command command{.name = "run",
                    .summary = "Train a model, and write the result",
                    .example = "ortrain run model.onnx --data train.npz --epochs 3 -o tuned.onnx",
                    .run = [options] { train_model(*options); }};
    options->declare(command.options,
                     "The trained model. Default: <model>.trained.onnx, or the folder <model>.trained");
    return command;
}

}  // namespace ortrain::cli
