#include "train/loop.h"

#include <cmath>

#include "base/clock.h"
#include "base/file_changes.h"
#include "base/machine.h"
#include "train/checkpoint.h"
#include "train/checkpoint_folder.h"
#include "train/footprint.h"
#include "train/gradient_probe.h"
#include "train/init_from.h"
#include "train/memory_budget.h"
#include "train/ranks.h"
#include "train/results.h"
#include "train/verdict.h"

namespace ortrain {
namespace {

constexpr int64_t most_restarts = 3;

int64_t total_steps(const LoopOptions& options, int64_t per_epoch) {
    if (options.steps && !options.epochs) return *options.steps;
    const int64_t by_epochs = checked_multiply(options.epochs.value_or(1), per_epoch);
    return std::min(options.steps.value_or(by_epochs), by_epochs);
}

void check_options(const Job& job, const LoopOptions& options) {
    if (options.checkpoint.empty() && (options.resume || options.save_every))
        throw bad_input("{} needs a folder; add --checkpoint DIR",
                        options.resume ? "--resume" : "--save-every");
    if (options.recipe.head_rate && !job.task().model.new_head())
        throw bad_input("--head-lr is the rate of a new head; add --new-head, or leave it out");
    if (options.eval_every && !job.inference())
        throw bad_input("--eval-every needs something to validate on; add --val-split or --val-data");
    if (!options.keep_best && !options.early_stop) return;
    if (!job.inference())
        throw bad_input("--keep-best and --early-stop go by validation; add --val-split or --val-data");
    check_gives(*job.inference()->steps.begin()->second, options.keep_best.value_or(Score::Loss));
}

class Loop {
public:
    Loop(const Job& job, const LoopOptions& options, Observer& observer, const Log& log, World* world)
        : job_(job),
          options_(options),
          observers_{&observer},
          log_(log),
          world_(world),
          folder_(options.checkpoint) {
        const Examples& examples = job.training()->examples;
        per_epoch_ = examples.is_synthetic() ? default_synthetic_steps : examples.batches_per_epoch();
        steps_ = total_steps(options, per_epoch_);
        if (options.keep_best || options.early_stop) score_ = options.keep_best.value_or(Score::Loss);
        now_.began_in_version_1 = job.options().format.as_version_1;
        use(Recipe().overridden_by(options.recipe));
        if (world || !folder_.empty() || !options.report.empty()) identify();
    }

    RunReport run() {
        if (output_.empty()) {
            log_.note(
                fmt::format("there is no --data, so this is {} on synthetic data, and no model is written",
                            counted(steps_, "step")));
        }
        if (!output_.empty() && !world_) snapshot_mapped_files(output_.parent_path());
        begin();
        const Stopwatch watch;
        while (now_.step < steps_ && !is_stale() && !report_.interrupted) advance();
        report_.seconds = watch.seconds();
        report_.skipped_steps = now_.skipped_steps;
        report_.stopped_early = is_stale() && now_.step < steps_;
        if (now_.watchdog) report_.restarts = now_.watchdog->restarts;
        if (now_.best.step > 0) report_.best_step = now_.best.step;
        if (!report_.interrupted && !output_.empty()) finish();
        if (results_) results_->write_report(report_, all_facts());
        return report_;
    }

private:
    bool leads() const { return job_.options().parallel.rank == 0; }
    bool is_stale() const {
        return options_.early_stop && now_.best.evaluations_since >= *options_.early_stop;
    }

    /// It reads all the weights and all the data, so it waits until something needs it.
    void identify() {
        if (!now_.identity.empty()) return;
        now_.identity = facts_of(job_);
        now_.identity["--keep-best"] = score_ ? score_names[static_cast<size_t>(*score_)] : "none";
    }

    void use(const Recipe& recipe) {
        report_.recipe = recipe;
        now_.tuning = tuning_of(job_);
        now_.tuning.merge(recipe.as_facts(steps_));
    }

    Facts all_facts() const {
        Facts facts = now_.identity;
        facts.insert(now_.tuning.begin(), now_.tuning.end());
        facts.insert({{"steps", std::to_string(steps_)},
                      {"--accumulate", std::to_string(job_.options().accumulated)},
                      {"--early-stop", as_fact(options_.early_stop)},
                      {"--eval-every", as_fact(options_.eval_every)},
                      {"--provider", job_.options().provider.name}});
        return facts;
    }

    /// All that the ranks must agree on to meet at the same collectives.
    Facts shared_facts() const {
        const JobOptions& job = job_.options();
        Facts facts = all_facts();
        facts["--lr"] = as_fact(options_.recipe.rate);
        facts.insert(
            {{"--shard-optimizer", job.parallel.shards ? "on" : "off"},
             {"--bucket-size", std::to_string(job.parallel.bucket_bytes)},
             {"--align", std::to_string(job.alignment)},
             {"--checkpoint", options_.checkpoint.empty() ? "off" : "on"},
             {"--save-every", as_fact(options_.save_every)},
             {"--init-from", now_.step > 0 ? "unused" : describe_start(options_.init_from)},
             {"the checkpoint",
              now_.step > 0 ? fmt::format("of step {} with loss {}", now_.step, now_.loss) : "absent"}});
        return facts;
    }

    /// Everything that can be refused comes before the arena.
    void begin() {
        const std::optional<Checkpoint> checkpoint = open_checkpoint();
        if (checkpoint)
            std::tie(now_.step, now_.loss) = std::pair(checkpoint->manifest.step, checkpoint->manifest.loss);
        if (world_) check_agreement(*world_, shared_facts());
        if (checkpoint) checkpoint->check_identity(now_.identity);
        if (checkpoint && score_) take_over(checkpoint->manifest.best);
        if (leads()) observers_.push_back(&results_.emplace(job_, options_, now_.step, log_));
        report_.ranks = job_.options().parallel.ranks;
        report_.resumed_steps = now_.step;
        report_.last = report_of(now_.step);
        report_.last.loss = now_.loss;

        settle_recipe(checkpoint);
        start_runner();
        if (checkpoint) return resume(*checkpoint);
        if (job_.inference()) validate_before();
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
        if (leads() && best.step > 0 && !best.is_unwritten) check_is_best(output_, best);
    }

    /// With the weights and the optimizer as they are before step 1.
    void start_runner() {
        runner_.emplace(job_, world_);
        if (!options_.init_from.empty() && report_.resumed_steps == 0)
            initialize_from(options_.init_from, runner_->session(), log_);
    }

    /// From the flags, or else the checkpoint, or else the evidence.
    void settle_recipe(const std::optional<Checkpoint>& checkpoint) {
        if (options_.recipe.rate) return;
        if (const auto saved = checkpoint ? Recipe::from_facts(checkpoint->manifest.tuning) : std::nullopt) {
            use(saved->overridden_by(options_.recipe));
            now_.watchdog = checkpoint->manifest.watchdog;
            return log_.note("recipe of the checkpoint: " + report_.recipe.as_flags());
        }
        Evidence evidence = evidence_of(job_, steps_);
        if (evidence.body && !evidence.has_adapters && !options_.init_from.empty())
            evidence.body->is_pretrained = true;
        if (can_afford_probe(job_, steps_, world_)) {
            start_runner();
            evidence.probe = probe_gradient(*runner_);
        }
        use(choose_recipe(evidence).overridden_by(options_.recipe));
        log_.note(fmt::format("recipe for {}: {}", describe(evidence), report_.recipe.as_flags()));
        if (!output_.empty() && !checkpoint) now_.watchdog = Watchdog::for_run(evidence);
    }

    void resume(const Checkpoint& checkpoint) {
        checkpoint.restore(runner_->session());
        const Manifest& saved = checkpoint.manifest;
        log_.note(fmt::format("resuming after step {} of {}", with_commas(saved.step), with_commas(steps_)));
        if (const std::string found = differences(now_.tuning, saved.tuning, "now", "before"); !found.empty())
            log_.warn(found);
        if (saved.step > steps_)
            log_.warn("that is past the end of this run, so the model is written as the checkpoint has it");
        now_.skipped_steps = saved.skipped_steps;
        had_loss_ = true;
        if (results_ && now_.best.step > 0 && !now_.best.is_unwritten) results_->adopt_model();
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
        static_cast<Runner::Trained&>(step) = runner_->train(step.step, rates, options_.profile);
        step.milliseconds = 1e3 * watch.seconds();
        check_mapped_files();
        if (!std::isfinite(step.loss) && back_off("the loss is no longer finite", step.step)) return;
        check_step(step);
        record(step);
        if (now_.watchdog && back_off(now_.watchdog->on_step(step, steps_ - step.step), step.step)) return;

        const auto is_due = [&](std::optional<int64_t> every) {
            return step.step == steps_ || (every ? step.step % *every == 0 : step.ends_epoch);
        };
        if (job_.inference() && is_due(options_.eval_every) && !validate()) return;
        report_.interrupted = step.step < steps_ && !is_stale() && is_interrupted();
        if (report_.interrupted) return save_interrupted();
        if (!folder_.empty() && (is_due(options_.save_every) || is_stale())) save_checkpoint();
    }

    void record(const StepReport& step) {
        if (now_.step == report_.resumed_steps) {
            for (const std::string& warning : job_.steps().provider()->take_warnings()) log_.warn(warning);
        }
        now_.step = step.step;
        now_.loss = step.loss;
        now_.skipped_steps += step.skipped ? 1 : 0;
        had_loss_ |= step.loss != 0;
        report_.last = step;
        report_.examples += step.examples;
        report_.data_seconds += step.data_seconds;
        for (Observer* observer : observers_) observer->on_step(step);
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
        for (Observer* observer : observers_) observer->on_restart();
        start_runner();
        return true;
    }

    Evaluation evaluate() {
        Evaluation evaluation = runner_->evaluate();
        for (Observer* observer : observers_) observer->on_evaluation(report_.last, evaluation);
        return evaluation;
    }

    void validate_before() {
        const Evaluation& before = report_.evaluation_before.emplace(evaluate());
        // A new head's score is luck.
        if (!now_.watchdog || job_.task().model.new_head() || !std::isfinite(before.loss)) return;
        now_.watchdog->accuracy_before = before.accuracy.value_or(0);
        now_.watchdog->validation_loss_before = before.loss;
    }

    /// Returns false where the run starts again.
    bool validate() {
        const Evaluation evaluation = evaluate();
        if (now_.watchdog && back_off(now_.watchdog->on_evaluation(evaluation), now_.step)) return false;
        if (score_ && !improve(now_.best, *score_, evaluation, now_.step)) return true;
        report_.evaluation = evaluation;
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
        if (leads()) now_.best.fingerprint = fingerprint_of_file(output_);
    }

    void write_model() {
        if (results_) results_->write_model(finite_weights(runner_->session(), now_.step));
    }

    void finish() {
        if (now_.step == report_.resumed_steps && job_.inference() && !report_.best_step)
            report_.evaluation = runner_->evaluate();
        check_learnt(runner_->session(), report_, had_loss_);
        if (!report_.best_step) write_model();
        if (const std::string setback = setback_of(report_); !setback.empty()) log_.warn(setback);
        report_.output = output_;
    }

    void save_checkpoint() {
        finite_weights(runner_->session(), now_.step);
        Manifest manifest = now_;
        // A resumed run may no longer be told where this one began, and so could not start again.
        if (!options_.init_from.empty()) manifest.watchdog.reset();
        write_checkpoint(checkpoint_in(folder_), runner_->session(), std::move(manifest));
    }

    void save_interrupted() {
        if (folder_.empty() && output_.empty()) return;
        identify();
        if (folder_.empty() && leads()) folder_ = make_checkpoint_folder(output_);
        save_checkpoint();
        report_.checkpoint = folder_;
    }

    /// A signal may reach the ranks at different steps, or only one of them.
    bool is_interrupted() const {
        double signals = options_.interrupt ? options_.interrupt->load() : 0;
        if (world_) world_->sum({&signals, 1});
        return signals != 0;
    }

    const Job& job_;
    const LoopOptions& options_;
    std::vector<Observer*> observers_;
    const Log& log_;
    World* world_;
    std::filesystem::path folder_;  ///< of the checkpoint
    std::filesystem::path output_ = model_output(job_, options_);
    int64_t per_epoch_ = 0;
    int64_t steps_ = 0;
    std::optional<Score> score_;
    std::optional<CheckpointLock> lock_;
    std::optional<Results> results_;  ///< on the first rank
    std::optional<Runner> runner_;
    bool had_loss_ = false;
    Manifest now_;
    RunReport report_;
};

}  // namespace

RunReport train(const Job& job, const LoopOptions& options, Observer& observer, const Log& log,
                World* world) {
    check_options(job, options);
    check_machine(job);
    RunReport report = Loop(job, options, observer, log, world).run();
    report.planned_bytes = footprint_of(job).total();
    if (job.steps().provider()->is_host()) report.measured_bytes = peak_resident_bytes();
    return report;
}

}  // namespace ortrain
