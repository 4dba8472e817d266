#include <csignal>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/job_flags.h"
#include "apps/ortrain/process.h"
#include "apps/ortrain/profile_table.h"
#include "apps/ortrain/progress.h"
#include "base/files.h"
#include "train/checkpoint_folder.h"
#include "train/json.h"
#include "train/quoting.h"
#include "train/ranks.h"
#include "train/results.h"

namespace ortrain::cli {
namespace {

void print_report(const RunReport& report) {
    print_result(fmt::format("{} on {} in {}; the last step's loss was {:#.4g}",
                             counted(report.last.step - report.resumed_steps, "step"),
                             counted(report.examples, "example"), format_duration(report.seconds),
                             report.last.loss));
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

std::string how_to_go_on(const RunReport& report, const LoopOptions& loop) {
    if (report.checkpoint.empty()) return "interrupted, with nothing to save";
    const std::string folder = shell_word(report.checkpoint.string());
    return fmt::format("interrupted, and saved step {}; to go on from there, repeat the command{}",
                       with_commas(report.last.step),
                       loop.resume               ? ""
                       : loop.checkpoint.empty() ? " with --checkpoint " + folder + " --resume"
                                                 : " with --resume");
}

void check_paths(const RunOptions& options, const Job& job) {
    const LoopOptions& loop = options.loop;
    std::vector<std::filesystem::path> others = job.files();
    others.insert(others.end(),
                  {loop.init_from, checkpoint_in(loop.init_from), checkpoint_in(loop.checkpoint)});
    const auto claim = [&](std::string_view flag, const std::filesystem::path& path) {
        refuse_overwrite(flag, path, others);
        others.push_back(path);
    };
    claim("-o", model_output(job, loop));
    claim("--metrics", loop.metrics);
    claim("--report", loop.report);
    claim("--trace", options.trace);
}

void run(RunOptions options) {
    const Log log = console_log();
    if (world()) take_place(*world(), options.job);
    if (options.job.parallel.rank > 0) options.trace.clear();
    const Job job = options.compile(log);
    check_paths(options, job);
    Progress progress;

    std::optional<Profile> profile;
    LoopOptions& loop = options.loop;
    if (options.profile || !options.trace.empty()) loop.profile = &profile.emplace();
    if (!options.trace.empty()) const AtomicFile trial(options.trace);
    loop.recipe.clip_norm = options.job.optimizer.clip_norm;
    loop.interrupt = &catch_interrupts();

    const RunReport report = train(job, loop, progress, log, world());
    if (profile && profile->steps() > 0) {
        if (!options.trace.empty()) profile->write_trace(options.trace);
        if (options.profile) print_note(format_profile(*profile, job.steps().provider()->measure_peaks()));
    }
    if (report.interrupted) print_note(how_to_go_on(report, loop));
    options.json ? print_result(run_json(report)) : print_report(report);
    if (report.interrupted) throw Interrupted{*loop.interrupt != 0 ? loop.interrupt->load() : SIGTERM};
}

}  // namespace

Command run_command() {
    const auto options = std::make_shared<RunOptions>();
    Command command{.name = "run",
                    .summary = "Train a model, and write the result",
                    .example = "ortrain run model.onnx --data train.npz --epochs 3 -o tuned.onnx",
                    .run = [options] { run(*options); }};
    add_run_flags(command, *options, "The trained model. Default: <model>.trained.onnx");
    return command;
}

}  // namespace ortrain::cli
