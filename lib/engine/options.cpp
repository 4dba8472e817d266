#include "engine/options.h"

#include "base/error.h"

namespace ortrain {
namespace {

constexpr int64_t most_threads = 4096;

int thread_count(const std::string& text) {
    const int64_t threads = positive_integer(text);
    if (threads > most_threads) throw bad_input("{} is too many; use {} at most", threads, most_threads);
    return static_cast<int>(threads);
}

DType reduce_dtype(const std::string& text) {
    constexpr std::array<std::string_view, 2> names{"fp32", "bf16"};
    return choice(text, names) == 0 ? DType::F32 : DType::BF16;
}

}  // namespace

// clang-format off
void declare(OptionSet& options, Optimizer& optimizer, std::optional<double>& learning_rate) {
    Optimizer& o = optimizer;
    options.add("Optimizer", {
        single("--optimizer", "KIND", "adamw (the default), adam, sgd or lamb", o.kind, one_of<OptimizerKind>(optimizer_names))
            .matched(Match::Resume, [&o] { return shown_value(o.kind) + (o.momentum.value_or(0) != 0 ? " with momentum" : ""); }),
        single("--lr", "F", "The peak learning rate. Default: chosen, with warm-up, decay and clipping",
               learning_rate, non_negative_number, Match::Ranks),
        single("--weight-decay", "F", "How fast weights shrink, for a rate of 1. Default: 0.01 for adamw and lamb, else 0", o.weight_decay, any_number, Match::ResumeWarns),
        repeated("--no-decay", "GLOB", "Spare the weights that match from weight decay", o.no_decay, any_text)
            .matched(Match::ResumeWarns, [&o] { return shown_value(o.no_decay) + (o.no_decay_1d ? " and 1-d" : ""); }),
        toggle("--no-decay-1d", "Spare biases and the scales of norms", o.no_decay_1d),
        single("--clip-norm", "F", "Shrink the gradients together to this norm", o.clip_norm, positive_number),
        single("--momentum", "F", "SGD's momentum. Default: 0", o.momentum, any_number)
            .matched(Match::ResumeWarns, [&o] { return shown_value(o.momentum) + (o.nesterov ? " (Nesterov)" : ""); }),
        toggle("--nesterov", "Use Nesterov's form of SGD's momentum", o.nesterov),
        single("--betas", "F,F", "The decay rates of Adam's moments. Default: 0.9,0.999", o.betas, number_pair, Match::ResumeWarns),
        single("--eps", "F", "Adam's epsilon. Default: 1e-8, and 1e-6 for lamb", o.epsilon, any_number, Match::ResumeWarns),
        single("--optimizer-bits", "N", "The bits of each moment of a large weight: 32 (the default) or 8", o.bits, positive_integer, Match::Resume),
    });
}

void declare(OptionSet& options, ProviderOptions& provider) {
    options.add("Machine", {
        single("--provider", "NAME", "cpu (the default), cuda, or the slow and exact reference",
               provider.name, any_text, Match::Ranks),
        single("--threads", "N", "The number of threads. Default: the cores that the process may use", provider.threads, thread_count),
        toggle("--tf32", "Let a GPU round the operands of float32 matmuls to 11 bits", provider.tf32),
    });
}

void declare(OptionSet& options, DataParallel& parallel) {
    options.add("Ranks", {
        toggle("--shard-optimizer", "Each keeps only its share of the optimizer's state", parallel.shards, Match::Ranks),
        single("--bucket-size", "SIZE", "The size of the gradients that are summed in one call. Default: 25MiB",
               parallel.bucket_bytes, byte_size, Match::Ranks),
        single("--reduce-dtype", "KIND", "The type in which gradients travel: fp32 (the default) or bf16",
               parallel.reduce_dtype, reduce_dtype, Match::Ranks).suggesting({"fp32", "bf16"}),
    });
}
// clang-format on

}  // namespace ortrain
