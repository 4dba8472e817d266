#include "flags/groups.h"

#include <ranges>

namespace ortrain::cli {
namespace {

constexpr int64_t most_threads = 4096;

double fraction(const std::string& text) {
    const double number = non_negative_number(text);
    if (number > 1) throw bad_input("{} is more than 1; give a number from 0 to 1", text);
    return number;
}

std::vector<double> weight_list(const std::string& text) {
    std::vector<double> weights;
    for (const auto part : std::views::split(text, ','))
        weights.push_back(non_negative_number({part.begin(), part.end()}));
    if (std::ranges::count(weights, 0) == std::ssize(weights))
        throw bad_input("no class would count; give some a weight above 0");
    return weights;
}

int thread_count(const std::string& text) {
    const int64_t threads = positive_integer(text);
    if (threads > most_threads) throw bad_input("{} is too many; use {} at most", threads, most_threads);
    return static_cast<int>(threads);
}

// clang-format off
void add_edit_flags(Command& command, Settings& settings) {
    command.add_section("Model edits", {
        single("--new-head", "N", "Replace the last linear layer by a fresh one with N outputs",
               settings.new_head, positive_integer),
        single("--pool", "MODE", "Or add that layer, on the mean of the tokens or on the first: mean or cls",
               settings.pool, one_of<PoolMode>(pool_names)),
        repeated("--lora", "GLOB", "Train low-rank adapters of these layers, and freeze the rest",
                 settings.lora, any_text),
        single("--lora-rank", "R", "Default: 8", settings.lora_rank, positive_integer),
        single("--lora-alpha", "F", "Adapters are scaled by F / R. Default: R", settings.lora_alpha, positive_number),
    });
}
// clang-format on

}  // namespace

// clang-format off
void add_loss_flags(Command& command, Settings& settings) {
    command.add_section("Loss", {
        repeated("--loss", "KIND", "cross-entropy, causal-lm, mse, l1, huber, bce-logits or none. Default: by the output",
                 settings.losses, one_of<LossKind>(loss_names)),
        repeated("--target", "NAME", "The value that the loss reads. Default: the first float output",
                 settings.targets, any_text),
        repeated("--loss-weight", "F", "One for each target", settings.loss_weights, any_number),
        single("--loss-output", "NAME", "The loss that the model computes itself", settings.loss_output, any_text),
        single("--class-axis", "N", "Default: the last up to rank 3, and 1 from rank 4",
               settings.class_axis, any_integer),
        single("--class-weights", "F,F,...", "One for each class", settings.classes.weights, weight_list),
        single("--label-smoothing", "F", "From 0 to 1. Default: 0", settings.classes.smoothing, fraction),
        single("--ignore-index", "N", "The label that counts for nothing. Default: -100",
               settings.classes.ignored, any_integer),
    });
}

void add_weight_flags(Command& command, Settings& settings) {
    command.add_section("What is trained", {
        repeated("--train", "GLOB", "Train only these. Default: every parameter", settings.train, any_text),
        repeated("--freeze", "GLOB", "Leave these alone", settings.freeze, any_text),
        repeated("--tie", "A,B", "Train two stored weights as one", settings.ties.tie, name_pair),
        repeated("--untie", "GLOB", "Train shared weights apart", settings.ties.untie, any_text),
        repeated("--wrt", "INPUT", "Give a training graph this input's gradient too", settings.wrt, any_text),
        single("--batch-norm", "MODE", "train or frozen. Default: as exported",
               settings.batch_norm, one_of<BatchNormMode>(batch_norm_names)),
        single("--precision", "KIND", "Of activations: fp32 (the default), bf16 or fp16",
               settings.precision, one_of<Precision>(precision_names)),
    });
    add_edit_flags(command, settings);
}

void add_size_flags(Command& command, Sizes& sizes, int64_t usual_batch_size, bool* largest_batch) {
    const auto batch_size = [largest_batch](const std::string& text) {
        if (largest_batch) *largest_batch = text == "max";
        return largest_batch && *largest_batch ? std::nullopt : std::optional(positive_integer(text));
    };
    command.add_section("Shapes", {
        single("--batch-size", "N",
               fmt::format("{}Default: the model's own, or {}", largest_batch ? "Or max, for the most that fit. " : "", usual_batch_size),
               sizes.batch_size, batch_size),
        repeated("--dim", "NAME=N", "The size of a symbolic dimension", sizes.dims, named_size),
        repeated("--shape", "INPUT=AxB", "The whole shape of an input", sizes.shapes, named_shape),
    });
}

void add_optimizer_flags(Command& command, Optimizer& optimizer, std::optional<double>& learning_rate) {
    command.add_section("Optimizer", {
        single("--optimizer", "KIND", "adamw (the default), adam, sgd or lamb",
               optimizer.kind, one_of<OptimizerKind>(optimizer_names)),
        single("--lr", "F", "The peak learning rate. Default: chosen, with warm-up, decay and clipping", learning_rate, non_negative_number),
        single("--weight-decay", "F", "Default: 0.01 for adamw and lamb, else 0", optimizer.weight_decay, any_number),
        repeated("--no-decay", "GLOB", "Spare these from weight decay", optimizer.no_decay, any_text),
        toggle("--no-decay-1d", "Spare biases and the scales of norms", optimizer.no_decay_1d),
        single("--clip-norm", "F", "Shrink the gradients together to this norm", optimizer.clip_norm, positive_number),
        single("--momentum", "F", "For sgd. Default: 0", optimizer.momentum, any_number),
        toggle("--nesterov", "For sgd with momentum", optimizer.nesterov),
        single("--betas", "F,F", "For the others. Default: 0.9,0.999", optimizer.betas, number_pair),
        single("--eps", "F", "For the others. Default: 1e-8, and 1e-6 for lamb", optimizer.epsilon, any_number),
    });
}

void add_provider_flags(Command& command, ProviderOptions& provider) {
    command.add_section("Machine", {
        single("--provider", "NAME", "cpu (the default), cuda, or the slow and exact reference", provider.name, any_text),
        single("--threads", "N", "Default: the cores that the process may use", provider.threads, thread_count),
        toggle("--tf32", "Let a GPU round the factors of float32 products to 11 bits", provider.tf32),
    });
}

void add_memory_flags(Command& command, JobOptions& job) {
    command.add_section("Machine", {
        single("--align", "N", "Of every buffer, a power of two. Default: 256", job.alignment, byte_size),
        single("--max-memory", "SIZE", "Trade time for memory to stay within it", job.max_memory, byte_size),
    });
}
// clang-format on

}  // namespace ortrain::cli
