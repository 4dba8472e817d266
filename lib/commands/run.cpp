#include "commands/run.h"

#include "base/files.h"
#include "base/overwrite.h"
#include "base/quoting.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_folder.h"
#include "commands/illustrate.h"
#include "commands/open_task.h"
#include "report/metrics_file.h"
#include "report/report_file.h"
#include "report/tensorboard.h"
#include "tasks/registry.h"
#include "train/memory_budget.h"
#include "train/model_writer.h"
#include "train/run_fingerprint.h"

namespace ortrain {
namespace {

std::optional<Checkpoint> checkpoint_to_resume(const LoopOptions& loop) {
    const std::filesystem::path path = checkpoint_in(loop.checkpoint);
    if (!loop.resume || loop.checkpoint.empty() || !exists(path)) return std::nullopt;
    return Checkpoint::peek(path);
}

/// Version 1 chose its loss, and told parameters from constants, by other rules. Its checkpoint has the
/// results.
TaskPtr task_of_version_1(const ModelSource& source, Settings settings, const Checkpoint& saved,
                          const Log& log) {
    settings.ties.as_version_1 = true;
    if (!settings.names_a_loss()) settings.losses = losses_in(saved.manifest.identity);
    ModelSetup setup = open_setup(source, settings, log);
    for (const Weight& weight : setup.model.weights()) {
        if (!saved.tensors.contains("weights/" + weight.name)) {
            setup.trained.erase(weight.name);
        } else if (weight.role == Weight::Role::Constant) {
            setup.trained.insert(weight.name);
        }
    }
    return make_task(std::move(setup));
}

void check_paths(const TrainingPlan& plan, const RunOptions& options) {
    const LoopOptions& loop = options.loop;
    std::vector<std::filesystem::path> others = plan.files();
    others.insert(others.end(),
                  {loop.init_from, checkpoint_in(loop.init_from), checkpoint_in(loop.checkpoint)});
    const auto claim = [&](std::string_view flag, const std::filesystem::path& path) {
        refuse_overwrite(flag, path, others);
        others.push_back(path);
    };
    if (const std::optional<ModelOutput> output = output_of(plan, loop)) claim("-o", output->model_file());
    claim("--metrics", options.metrics);
    claim("--report", options.report);
    claim("--trace", options.trace);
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

}  // namespace

void declare(OptionSet& options, RunOptions& run) {
    // clang-format off
    options.add("General", {single("--metrics", "FILE", "Where a run logs each step, as JSON Lines", run.metrics, any_text),
                            single("--tensorboard", "DIR", "Where a run logs each step, for TensorBoard", run.tensorboard, any_text)});
    declare(options, run.settings, run.plan, run.loop);
    options.add("Saving", {single("--report", "FILE", "Draw the run, as one HTML page", run.report, any_text)});
    options.add("Machine", {single("--trace", "FILE", "Where a run writes one step's kernels, for Perfetto", run.trace, any_text)});
    // clang-format on
}

TrainingPlan plan_run(const ModelSource& source, const RunOptions& options, const Log& log) {
    const std::optional<Checkpoint> saved = checkpoint_to_resume(options.loop);
    PlanOptions plan = options.plan;
    if (!options.loop.recipe.rate && !plan.optimizer.clip_norm) {
        const std::optional<Recipe> recipe =
            saved ? Recipe::from_fingerprint(saved->manifest.tuning) : std::nullopt;
        plan.optimizer.clip_norm = recipe ? recipe->clip_norm : usual_clip_norm;
    }
    plan.epochs = options.loop.epochs;
    plan.steps = options.loop.steps;
    // Moments that come from other data may be those of any row.
    plan.shortcuts.skips_unused_rows =
        saved ? has_no_state_for_unused_rows(saved->manifest.identity) : options.loop.init_from.empty();
    plan.format.as_version_1 = saved && saved->manifest.began_in_version_1;
    plan.format.as_before_chat_templates = saved && saved->manifest.began_before_chat_templates;
    const TaskPtr task = plan.format.as_version_1
                             ? task_of_version_1(source, options.settings, *saved, log)
                             : open_task(source, options.settings, plan.data, plan.format, log);
    return within_budget(TrainingPlan::for_training(task, plan, log), log);
}

RunReport run(const TrainingPlan& plan, RunOptions options, Observer& observer, const Log& log,
              World* world) {
    if (plan.options().parallel.rank > 0)
        options.metrics = options.tensorboard = options.report = options.trace = "";
    check_paths(plan, options);
    LoopOptions& loop = options.loop;
    loop.recipe.clip_norm = options.plan.optimizer.clip_norm;

    std::vector<Observer*> observers{&observer};
    ReportFile page(options.report, plan, loop);
    if (!options.report.empty()) observers.push_back(&page);
    MetricsFile metrics(options.metrics);
    if (!options.metrics.empty()) observers.push_back(&metrics);
    TensorBoardLog board(options.tensorboard);
    if (!options.tensorboard.empty()) observers.push_back(&board);
    Profile profile;
    if (!options.trace.empty()) {
        const AtomicFile trial(options.trace);
        if (!loop.profile) loop.profile = &profile;
    }

    RunReport report = train(plan, loop, observers, log, world);
    if (!options.report.empty()) page.write(report, illustrate(plan, report, log));
    if (!options.trace.empty() && loop.profile->steps() > 0) loop.profile->write_trace(options.trace);
    if (report.interrupted) log.note(how_to_go_on(report, loop));
    return report;
}

}  // namespace ortrain
