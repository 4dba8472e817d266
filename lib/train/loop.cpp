#include "train/loop.h"

#include <cmath>

#include "base/clock.h"
#include "base/file_changes.h"
#include "base/machine.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/init_from.h"
#include "inputs/batch_loader.h"
#include "model/pretrained.h"
#include "train/advice.h"
#include "train/best_model.h"
#include "train/evidence.h"
#include "train/memory_budget.h"
#include "train/model_writer.h"
#include "train/plan_footprint.h"
#include "train/ranks.h"
#include "train/run_fingerprint.h"
#include "train/verdict.h"

namespace ortrain {
namespace {

constexpr int64_t most_restarts = 3;

int64_t total_steps(const LoopOptions& options, int64_t per_epoch) {
    if (options.steps && !options.epochs) return *options.steps;
    const int64_t by_epochs = checked_multiply(options.epochs.value_or(1), per_epoch);
    return std::min(options.steps.value_or(by_epochs), by_epochs);
}

void check_options(const TrainingPlan& plan, const LoopOptions& options) {
    if (options.checkpoint.empty() && (options.resume || options.save_every))
        throw bad_input("{} needs a folder; add --checkpoint DIR",
                        options.resume ? "--resume" : "--save-every");
    if (options.recipe.head_rate && fresh_head(plan.task().model, plan.task().targets).empty())
        throw bad_input("--head-lr is the rate of a new head; add --new-head, or leave it out");
    if (options.eval_every && !plan.inference())
        throw bad_input("--eval-every needs something to validate on; add --val-split or --val-data");
    if (!options.deciding_score()) return;
    if (!plan.inference())
        throw bad_input("--keep-best and --early-stop go by validation; add --val-split or --val-data");
    check_gives(*plan.inference()->steps.front(), *options.deciding_score());
}

class Loop {
public:
    Loop(const TrainingPlan& plan, const LoopOptions& options, std::span<Observer* const> observers,
         const Log& log, World* world)
        : plan_(plan),
          options_(options),
          observers_(observers),
          log_(log),
          world_(world),
          folder_(options.checkpoint) {
        const Examples& examples = plan.training()->examples;
        per_epoch_ = examples.is_synthetic() ? default_synthetic_steps : examples.batches_per_epoch();
        steps_ = total_steps(options, per_epoch_);
        now_.began_in_version_1 = plan.options().format.as_version_1;
        now_.began_before_chat_templates = plan.options().format.as_before_chat_templates;
        use(Recipe().overridden_by(options.recipe));
        if (world || !folder_.empty()) identify();
    }

    RunReport run() {
        if (!output_) {
            log_.note(
                fmt::format("there is no --data, so this is {} on synthetic data, and no model is written",
                            counted(steps_, "step")));
        }
        begin();
        const Stopwatch watch;
        while (now_.step < steps_ && !is_stale() && !report_.interrupted) advance();
        report_.seconds += watch.seconds();
        report_.skipped_steps = now_.skipped_steps;
        report_.stopped_early = is_stale() && now_.step < steps_;
        if (now_.watchdog) report_.restarts = now_.watchdog->restarts;
        if (now_.best.step > 0) report_.best_step = now_.best.step;
        if (!report_.interrupted && output_) finish();
        return report_;
    }

private:
    bool leads() const { return plan_.options().parallel.rank == 0; }
    bool is_stale() const {
        return options_.early_stop && now_.best.evaluations_since >= *options_.early_stop;
    }

    void warn_of(const std::string& trouble) const {
        if (!trouble.empty()) log_.warn(trouble);
    }

    /// It reads all the weights and all the data, so it waits until something needs it.
    void identify() {
        if (!now_.identity.empty()) return;
        now_.identity = identity_of(plan_, options_);
    }

    void use(const Recipe& recipe) {
        report_.recipe = recipe;
        now_.tuning = options_matched(plan_, options_, Match::ResumeWarns);
        now_.tuning.merge(recipe.as_fingerprint(steps_));
    }

    /// All that the ranks must agree on to meet at the same collectives.
    Fingerprint shared_fingerprint() const {
        Fingerprint shared = options_matched(plan_, options_, Match::Ranks);
        shared.insert(now_.identity.begin(), now_.identity.end());
        shared.insert(now_.tuning.begin(), now_.tuning.end());
        shared.insert(
            {{"steps", std::to_string(steps_)},
             {"--init-from", now_.step > 0 ? "unused" : describe_start(options_.init_from)},
             {"the checkpoint",
              now_.step > 0 ? fmt::format("of step {} with loss {}", now_.step, now_.loss) : "absent"}});
        return shared;
    }

    /// Everything that can be refused comes before the arena.
    void begin() {
        const std::optional<Checkpoint> checkpoint = open_checkpoint();
        if (checkpoint)
            std::tie(now_.step, now_.loss) = std::pair(checkpoint->manifest.step, checkpoint->manifest.loss);
        if (world_) check_agreement(*world_, shared_fingerprint());
        if (checkpoint) checkpoint->check_identity(now_.identity);
        if (checkpoint && score_ && output_) take_over(checkpoint->manifest.best);
        if (leads()) writer_.emplace(plan_, options_, log_);
        if (output_ && !world_) snapshot_mapped_files(output_->model_file().parent_path());
        for (Observer* observer : observers_) observer->on_start(now_.step);
        report_.ranks = plan_.options().parallel.ranks;
        report_.resumed_steps = now_.step;
        report_.last = report_of(now_.step);
        report_.last.loss = now_.loss;

        if (plan_.task().settings.batch_norm == BatchNormMode::Train &&
            plan_.programs().recipe().statistics.empty())
            log_.warn(
                "--batch-norm train finds no batch norm; if the exporter folded them away, export in "
                "training mode");
        settle_recipe(checkpoint);
        start_trainer();
        if (checkpoint) resume(*checkpoint);
        if (run_frozen_layers() && !checkpoint && plan_.inference()) validate_before();
    }

    std::optional<Checkpoint> open_checkpoint() {
        if (folder_.empty()) return std::nullopt;
        if (leads()) lock_.emplace(folder_);
        const std::filesystem::path path = checkpoint_in(folder_);
        if (!std::filesystem::exists(path)) return std::nullopt;
        if (!options_.resume)
            throw bad_input("{} exists; add --resume to go on from it, or give --checkpoint another folder",
                            path.string());
        return Checkpoint::open(path);
    }

    void take_over(const Best& best) {
        now_.best = best;
        if (leads() && best.step > 0 && !best.is_unwritten) check_is_best(output_->model_file(), best);
    }

    /// With the weights and the optimizer as they are before step 1.
    void start_trainer() {
        if (trainer_) trainer_->restart();
        if (!trainer_) trainer_.emplace(plan_, log_, world_);
        if (!options_.init_from.empty() && report_.resumed_steps == 0)
            initialize_from(options_.init_from, trainer_->state(), log_);
    }

    /// Returns false if the run was interrupted first. Ranks, whose plans may differ, could not agree on
    /// that.
    bool run_frozen_layers() {
        if (report_.interrupted || !plan_.runs_frozen_layers_once() ||
            std::exchange(has_frozen_outputs_, true))
            return !report_.interrupted;
        log_.note("running the frozen layers once, and keeping what they give for each example");
        const Stopwatch watch;
        report_.interrupted =
            !trainer_->run_frozen_layers(plan_, [&] { return !world_ && is_interrupted(); });
        report_.seconds += watch.seconds();
        return !report_.interrupted;
    }

    /// From the flags, or else the checkpoint, or else the evidence.
    void settle_recipe(const std::optional<Checkpoint>& checkpoint) {
        if (options_.recipe.rate) return;
        if (const auto saved =
                checkpoint ? Recipe::from_fingerprint(checkpoint->manifest.tuning) : std::nullopt) {
            use(saved->overridden_by(options_.recipe));
            now_.watchdog = checkpoint->manifest.watchdog;
            return log_.note("recipe of the checkpoint: " + report_.recipe.as_flags());
        }
        Evidence evidence = evidence_of(plan_, steps_);
        if (evidence.body && !evidence.has_adapters && !options_.init_from.empty())
            evidence.body->is_pretrained = true;
        if (can_afford_probe(plan_, steps_, world_)) {
            start_trainer();
            if (!run_frozen_layers()) return;
            evidence.probe = probe_gradient(*trainer_, loader_.at(0, std::nullopt));
        }
        use(choose_recipe(evidence).overridden_by(options_.recipe));
        log_.note(fmt::format("recipe for {}: {}", describe(evidence), report_.recipe.as_flags()));
        warn_of(advise_on_export(plan_, evidence));
        if (constexpr int64_t few = 10; steps_ < few && !options_.epochs && !options_.steps)
            log_.note(fmt::format("one epoch is only {}, which may teach little; --epochs gives more",
                                  counted(steps_, "step")));
        if (output_ && !checkpoint) now_.watchdog = Watchdog::for_run(evidence);
    }

    void resume(const Checkpoint& checkpoint) {
        checkpoint.restore(trainer_->state());
        has_frozen_outputs_ = false;  // it may have set their weights
        const Manifest& saved = checkpoint.manifest;
        log_.note(fmt::format("resuming after step {} of {}", with_commas(saved.step), with_commas(steps_)));
        warn_of(differences(now_.tuning, saved.tuning, "now", "before"));
        if (saved.step > steps_)
            log_.warn("that is past the end of this run, so the model is written as the checkpoint has it");
        now_.skipped_steps = saved.skipped_steps;
        had_loss_ = true;
        if (writer_ && now_.best.step > 0 && !now_.best.is_unwritten) writer_->adopt();
        if (now_.best.is_unwritten) write_best();
    }

    StepReport report_of(int64_t step) const {
        return {{},
                step,
                steps_,
                divide_up(step, per_epoch_),
                divide_up(steps_, per_epoch_),
                step % per_epoch_ == 0};
    }

    void advance() {
        const Stopwatch watch;
        StepReport step = report_of(now_.step + 1);
        const Rates rates = report_.recipe.at(step.step, steps_);
        step.learning_rate = rates.learning_rate;
        static_cast<Trainer::Trained&>(step) =
            trainer_->train(loader_.at(now_.step, step.step), step.step, rates, options_.profile);
        step.data_seconds = loader_.take_seconds();
        step.milliseconds = 1e3 * watch.seconds();
        check_mapped_files();
        if (!std::isfinite(step.loss) && back_off("the loss is no longer finite", step.step)) return;
        check_step(step);
        record(step);
        mention_bf16(step);
        if (now_.watchdog && back_off(now_.watchdog->on_step(step, steps_ - step.step), step.step)) return;

        const auto is_due = [&](std::optional<int64_t> every) {
            return step.step == steps_ || (every ? step.step % *every == 0 : step.ends_epoch);
        };
        if (plan_.inference() && is_due(options_.eval_every) && !validate()) return;
        report_.interrupted = step.step < steps_ && !is_stale() && is_interrupted();
        if (report_.interrupted) return save_interrupted();
        if (!folder_.empty() && (is_due(options_.save_every) || is_stale())) save_checkpoint();
    }

    void record(const StepReport& step) {
        now_.step = step.step;
        now_.loss = step.loss;
        now_.skipped_steps += step.skipped ? 1 : 0;
        had_loss_ |= step.loss != 0;
        report_.last = step;
        report_.examples += step.examples;
        report_.data_seconds += step.data_seconds;
        for (Observer* observer : observers_) observer->on_step(step);
    }

    /// Once, in a long run. The first steps are slow for other reasons.
    void mention_bf16(const StepReport& step) {
        constexpr double long_milliseconds = 5 * 60e3;
        if (step.step < report_.resumed_steps + 3 ||
            step.milliseconds * (steps_ - step.step) < long_milliseconds ||
            std::exchange(has_mentioned_bf16_, true))
            return;
        if (is_much_faster_in_bf16(plan_))
            log_.note(
                "this processor multiplies bfloat16 much faster, so --precision bf16 should shorten the run");
    }

    /// Starts again with lower rates, if there is trouble and they are ortrain's own. Trouble that comes at
    /// the first step, or at the same step as before, is the data's.
    bool back_off(const std::string& trouble, int64_t step) {
        if (trouble.empty() || !now_.watchdog || step == 1) return false;
        Watchdog& watchdog = *now_.watchdog;
        if (watchdog.restarts >= most_restarts || (step == watchdog.failed_step && now_.step < step)) {
            if (now_.step == step) log_.warn(fmt::format("{}, even at these lower rates", trouble));
            now_.watchdog->window = steps_ + 1;
            return false;
        }
        watchdog.restart();
        watchdog.failed_step = step;
        use(backed_off(report_.recipe));
        log_.note(fmt::format("{} by step {}, so the run starts again with {}", trouble, with_commas(step),
                              report_.recipe.as_flags()));
        now_.step = now_.skipped_steps = now_.best.evaluations_since = 0;
        report_.resumed_steps = report_.examples = 0;
        lowest_.reset();
        for (Observer* observer : observers_) observer->on_restart();
        start_trainer();
        return true;
    }

    Evaluation evaluate() {
        Evaluation evaluation = trainer_->evaluate(*plan_.inference());
        for (Observer* observer : observers_) observer->on_evaluation(report_.last, evaluation);
        return evaluation;
    }

    void validate_before() {
        const Evaluation& before = report_.evaluation_before.emplace(evaluate());
        // A new head's score is luck.
        if (!now_.watchdog || plan_.task().model.new_head() || !std::isfinite(before.loss)) return;
        now_.watchdog->accuracy_before = before.score("accuracy").value_or(0);
        now_.watchdog->validation_loss_before = before.loss;
    }

    /// Returns false where the run starts again.
    bool validate() {
        const Evaluation evaluation = evaluate();
        if (now_.watchdog && back_off(now_.watchdog->on_evaluation(evaluation), now_.step)) return false;
        if (score_ && !improve(now_.best, *score_, evaluation, now_.step)) return true;
        report_.evaluation = evaluation;
        if (!lowest_ || evaluation.loss < lowest_->evaluation.loss) lowest_ = {now_.step, evaluation};
        if (!score_) return true;
        // In this order no checkpoint ever vouches for a file that has since been replaced.
        if (!folder_.empty()) save_checkpoint();
        write_best();
        return true;
    }

    /// The best model goes straight to its file, so that no copy of it takes memory.
    void write_best() {
        write_model();
        now_.best.is_unwritten = false;
        if (leads()) now_.best.fingerprint = fingerprint_of_file(output_->model_file());
    }

    void write_model() {
        if (writer_) writer_->write(finite_weights(trainer_->state(), now_.step));
    }

    /// With --lr a run is PyTorch's, lag and all. And a best model has been written as it was.
    void catch_up(const Lag& lag) {
        if (options_.recipe.rate || score_) return log_.warn(advise_on_statistics(lag));
        log_.note(fmt::format("renewing the batch norms' statistics, which lag at a momentum of {:.3g}",
                              lag.momentum));
        renew_statistics(*trainer_, loader_);
        if (plan_.inference()) report_.evaluation = trainer_->evaluate(*plan_.inference());
    }

    void finish() {
        if (now_.step == report_.resumed_steps && plan_.inference() && !report_.best_step)
            report_.evaluation = trainer_->evaluate(*plan_.inference());
        check_learnt(trainer_->state(), report_, had_loss_);
        if (const std::optional<Lag> lag = lag_of_statistics(plan_, now_.step)) catch_up(*lag);
        if (!report_.best_step) write_model();
        warn_of(setback_of(report_));
        if (lowest_ && !score_) warn_of(advise_on_overfitting(*lowest_, report_.evaluation.value()));
        report_.output = output_->path();
    }

    void save_checkpoint() {
        finite_weights(trainer_->state(), now_.step);
        Manifest manifest = now_;
        // A resumed run may no longer be told where this one began, and so could not start again.
        if (!options_.init_from.empty()) manifest.watchdog.reset();
        write_checkpoint(checkpoint_in(folder_), trainer_->state(), std::move(manifest));
    }

    void save_interrupted() {
        if (folder_.empty() && !output_) return;
        identify();
        if (folder_.empty() && leads()) folder_ = make_checkpoint_folder(output_->path());
        save_checkpoint();
        report_.checkpoint = folder_;
    }

    /// A signal may reach the ranks at different steps, or only one of them.
    bool is_interrupted() const {
        double signals = options_.interrupt ? options_.interrupt->load() : 0;
        if (world_) world_->sum({&signals, 1});
        return signals != 0;
    }

    const TrainingPlan& plan_;
    const LoopOptions& options_;
    std::span<Observer* const> observers_;
    const Log& log_;
    World* world_;
    std::filesystem::path folder_;  ///< of the checkpoint
    std::optional<ModelOutput> output_ = output_of(plan_, options_);
    int64_t per_epoch_ = 0;
    int64_t steps_ = 0;
    std::optional<std::string> score_ = options_.deciding_score();
    std::optional<CheckpointLock> lock_;
    std::optional<ModelWriter> writer_;  ///< on the first rank
    BatchLoader loader_{*plan_.training(), *plan_.programs().provider(), plan_.options().seed};
    std::optional<Trainer> trainer_;
    std::optional<Validation> lowest_;  ///< by its loss, in this process
    bool has_frozen_outputs_ = false;
    bool had_loss_ = false;
    bool has_mentioned_bf16_ = false;
    Manifest now_;
    RunReport report_;
};

}  // namespace

RunReport train(const TrainingPlan& plan, const LoopOptions& options, std::span<Observer* const> observers,
                const Log& log, World* world) {
    check_options(plan, options);
    check_machine(plan);
    RunReport report = Loop(plan, options, observers, log, world).run();
    report.planned_bytes = footprint_of(plan).total();
    if (plan.programs().provider()->is_host()) report.measured_bytes = peak_resident_bytes();
    return report;
}

}  // namespace ortrain
