#include "apps/ortrain/job_flags.h"

#include "apps/ortrain/data_flags.h"
#include "train/preparation.h"

namespace ortrain::cli {
namespace {

/// "100" steps, or "10%" of the run.
Schedule::Warmup warmup(const std::string& text) {
    if (!text.ends_with('%')) return {.steps = text == "0" ? 0 : positive_integer(text)};
    const double share = non_negative_number(text.substr(0, text.size() - 1)) / 100;
    if (share > 1) throw bad_input("{} is more than the whole run; give up to 100%", text);
    return {.share = share};
}

// clang-format off
void add_data_flags(Command& command, JobOptions& job, LoopOptions& loop) {
    command.add_section("Data", {
        single("--data", "PATH", "Arrays, a table, text or a folder of pictures. Default: synthetic data",
               job.data, any_text),
        single("--val-data", "PATH", "Score on this after each epoch", job.validation_data, any_text),
        single("--val-split", "F", "Or on this share of --data", job.validation_split, any_number),
        single("--eval-every", "STEPS", "Score this often, in place of each epoch", loop.eval_every, positive_integer),
        single("--epochs", "N", "Default: 1", loop.epochs, positive_integer),
        single("--steps", "N", "Go round the data as often as this needs", loop.steps, positive_integer),
        single("--seed", "N", "For shuffling, augmentation and dropout. Default: 0", job.seed, unsigned_integer),
    });
    add_format_flags(command, job.format);
    command.add_section("Pictures", {augment_flag(job.format.augmentation)});
}

void add_loop_flags(Command& command, JobOptions& job, LoopOptions& loop) {
    command.add_section("Optimizer", {
        single("--head-lr", "F", "The peak rate of --new-head. Default: chosen, or --lr", loop.recipe.head_rate, non_negative_number),
        single("--warmup", "STEPS", "Raise the rate over so many steps, or a share such as 10%",
               loop.recipe.warmup, warmup),
        single("--schedule", "KIND", "Then keep it constant (the default with --lr), or lower it: linear or cosine",
               loop.recipe.decay, one_of<Decay>(decay_names)),
        single("--accumulate", "N", "Take each batch in N parts, one after the other", job.accumulated, positive_integer),
    });
    command.add_section("Saving", {
        single("--keep-best", "SCORE", "Write the model with the best validation loss, accuracy or macro-f1",
               loop.keep_best, one_of<Score>(score_names)),
        single("--early-stop", "N", "Keep the best, and stop after so many validations with none better",
               loop.early_stop, positive_integer),
        single("--checkpoint", "DIR", "Save here after each epoch, and when interrupted", loop.checkpoint, any_text),
        single("--save-every", "STEPS", "Or this often", loop.save_every, positive_integer),
        toggle("--resume", "Go on from --checkpoint, if there is one yet", loop.resume),
        single("--init-from", "PATH", "Start with the weights and moments of any checkpoint", loop.init_from, any_text),
        single("--save-adapter", "DIR", "Also write what --lora trained, for PEFT", loop.adapter, any_text),
        single("--report", "FILE", "Draw the run, as one HTML page", loop.report, any_text),
    });
    command.add_section("Ranks", {
        toggle("--shard-optimizer", "Each keeps only its share of the optimizer's state", job.parallel.shards),
        single("--bucket-size", "SIZE", "Of the gradients that are summed in one call. Default: 25MiB",
               job.parallel.bucket_bytes, byte_size),
    });
}
// clang-format on

std::filesystem::path only_training_graph() {
    Names graphs;
    Names models;
    for (const auto& entry : std::filesystem::directory_iterator(".")) {
        const std::string name = entry.path().filename().string();
        if (name.ends_with(".onnx")) (name.ends_with(".train.onnx") ? graphs : models).push_back(name);
    }
    if (graphs.size() == 1) return graphs.front();
    std::ranges::sort(graphs);
    std::ranges::sort(models);
    if (!graphs.empty()) {
        throw bad_input("no model is named, and there are several training graphs here; name one of {}",
                        quoted_list(graphs));
    }
    throw bad_input("no model is named, and there is no *.train.onnx here; {}",
                    models.empty() ? "name an .onnx file" : "name one, such as " + quoted_list(models));
}

}  // namespace

// clang-format off
void add_run_flags(Command& command, RunOptions& options, std::string output_help) {
    command.add_section("General", {
        model_argument("A model or a training graph. Default: the only *.train.onnx here", options.model),
        output_flag(std::move(output_help), options.loop.output),
        single("--metrics", "FILE", "Where a run logs each step, as JSON Lines", options.loop.metrics, any_text),
        json_flag(options.json),
    });
    add_data_flags(command, options.job, options.loop);
    add_size_flags(command, options.job.sizes, default_batch_size, &options.job.largest_batch);
    add_loss_flags(command, options.settings);
    add_weight_flags(command, options.settings);
    add_optimizer_flags(command, options.job.optimizer, options.loop.recipe.rate);
    add_loop_flags(command, options.job, options.loop);
    add_provider_flags(command, options.job.provider);
    add_memory_flags(command, options.job);
    command.add_section("Machine", {
        toggle("--profile", "After a run, show where the time of a step goes", options.profile),
        single("--trace", "FILE", "Where a run writes one step's kernels, for Perfetto", options.trace, any_text),
    });
}
// clang-format on

Job RunOptions::compile(const Log& log) const {
    open_provider(job.provider);  // one that is absent is reported before anything is read
    std::filesystem::path path = model;
    if (path.empty()) {
        path = only_training_graph();
        log.note(fmt::format("model: {}", path.string()));
    }
    return prepare_job(path, settings, job, loop, log);
}

}  // namespace ortrain::cli
