#include "train/loop_options.h"

#include "engine/options.h"
#include "metrics/metric.h"
#include "tasks/registry.h"

namespace ortrain {
namespace {

/// "100" steps, or "10%" of the run.
Schedule::Warmup warmup(const std::string& text) {
    if (!text.ends_with('%')) return {.steps = text == "0" ? 0 : positive_integer(text)};
    const double share = non_negative_number(text.substr(0, text.size() - 1)) / 100;
    if (share > 1) throw bad_input("{} is more than the whole run; give up to 100%", text);
    return {.share = share};
}

struct ScoreParser {
    std::vector<std::string_view> names{"loss"};

    ScoreParser() {
        for (const MetricKind* metric : all_metrics()) {
            for (const ScoreKind& score : metric->scores) names.push_back(score.name);
        }
    }
    std::string operator()(const std::string& text) const { return std::string(names[choice(text, names)]); }
};

// clang-format off
void declare_data(OptionSet& options, PlanOptions& plan, LoopOptions& loop) {
    options.add("Data", {
        single("--data", "PATH", "Arrays, a table, text or a folder of images. Default: synthetic data",
               plan.data, any_text),
        single("--val-data", "PATH", "Score on this after each epoch", plan.validation_data, any_text),
        single("--val-split", "F", "Hold back this share of --data, and score on it", plan.validation_split, any_number, Match::Resume),
        single("--eval-every", "STEPS", "Score this often, in place of each epoch",
               loop.eval_every, positive_integer, Match::Ranks),
        single("--epochs", "N", "The passes over the data. Default: 1", loop.epochs, positive_integer),
        single("--steps", "N", "Train for this many steps, going round the data as needed", loop.steps, positive_integer),
        single("--seed", "N", "For shuffling, augmentation and dropout. Default: 0",
               plan.seed, unsigned_integer, Match::Resume),
    });
    declare(options, plan.format);
    declare(options, plan.format.augmentation);
}

void declare_loop(OptionSet& options, PlanOptions& plan, LoopOptions& loop) {
    Option warm_up = single("--warmup", "STEPS", "Raise the rate over so many steps, or a share such as 10%",
                            loop.recipe.warmup, warmup);
    warm_up.type = Option::Type::Integer;
    options.add("Optimizer", {
        single("--head-lr", "F", "The peak rate of --new-head. Default: chosen, or --lr",
               loop.recipe.head_rate, non_negative_number),
        warm_up,
        single("--schedule", "KIND", "After the warm-up, keep the rate constant (the default with --lr), or lower it: linear or cosine",
               loop.recipe.decay, one_of<Decay>(decay_names)),
        single("--accumulate", "N", "Take each batch in N parts, one after the other",
               plan.accumulated, positive_integer, Match::Ranks),
    });
    options.add("Saving", {
        single("--keep-best", "SCORE", "Write the model with the best validation loss, or score such as accuracy",
               loop.keep_best, ScoreParser())
            .matched(Match::Resume, [&loop] { return shown_value(loop.deciding_score()); }),
        single("--early-stop", "N", "Keep the best, and stop after so many validations with none better",
               loop.early_stop, positive_integer, Match::Ranks),
        single("--checkpoint", "DIR", "Save here after each epoch, and when interrupted", loop.checkpoint, any_text)
            .matched(Match::Ranks, [&loop] { return shown_value(!loop.checkpoint.empty()); }),
        single("--save-every", "STEPS", "Save a checkpoint this often, in place of each epoch", loop.save_every, positive_integer, Match::Ranks),
        toggle("--resume", "Go on from --checkpoint, if there is one yet", loop.resume),
        single("--init-from", "PATH", "Start with the weights and moments of any checkpoint", loop.init_from, any_text),
        single("--save-adapter", "DIR", "Also write what --lora trained, for PEFT and ONNX Runtime", loop.adapter, any_text),
    });
}
// clang-format on

}  // namespace

void declare(OptionSet& options, Settings& settings, PlanOptions& plan, LoopOptions& loop) {
    declare_data(options, plan, loop);
    declare(options, plan.sizes, default_batch_size, &plan.largest_batch);
    declare_task_options(options, settings);
    declare_weight_options(options, settings);
    declare(options, plan.optimizer, loop.recipe.rate);
    declare_loop(options, plan, loop);
    declare(options, plan.parallel);
    declare_machine_options(options, plan);
}

}  // namespace ortrain
