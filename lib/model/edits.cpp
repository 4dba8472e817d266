#include "model/edits.h"

#include "runtime/evaluate.h"

namespace ortrain {
namespace {

constexpr int64_t usual_rank = 8;

// Far beyond any real use. A slip of the keyboard could otherwise fill the memory before there is a plan.
constexpr int64_t highest_rank = 4096;
constexpr int64_t most_outputs = 1 << 22;

void check_range(std::string_view flag, std::optional<int64_t> value, int64_t most) {
    if (value && (*value < 1 || *value > most))
        throw bad_input("{} is {}; give a number from 1 to {}", flag, *value, most);
}

}  // namespace

void check_edits(const Settings& settings) {
    check_range("--new-head", settings.new_head, most_outputs);
    check_range("--lora-rank", settings.lora_rank, highest_rank);
    if (settings.pool && !settings.new_head)
        throw bad_input("--pool feeds a new head; add --new-head with its number of outputs");
    if ((settings.lora_rank || settings.lora_alpha) && settings.lora.empty())
        throw bad_input("--lora-rank and --lora-alpha describe adapters; choose their layers with --lora");
    if (!settings.new_head) return;
    if (!settings.loss_output.empty())
        throw bad_input(
            "the model's own loss does not fit a new head; leave out --loss-output or --new-head");
    if (settings.targets.size() > 1 || settings.losses.size() > 1)
        throw bad_input("--new-head makes one head; give --target and --loss once at most");
}

HeadOptions head_options(const Settings& settings, const std::string& target) {
    HeadOptions options{target, settings.new_head.value_or(0)};
    if (settings.pool == PoolMode::Mean) options.pooling = HeadOptions::Pooling::Mean;
    if (settings.pool == PoolMode::Cls) options.pooling = HeadOptions::Pooling::FirstToken;
    if (settings.pool == PoolMode::None) options.pooling = HeadOptions::Pooling::EachToken;
    options.evaluate = [](Value value) { return evaluate(value); };
    return options;
}

LoraOptions lora_options(const Settings& settings) {
    const int64_t rank = settings.lora_rank.value_or(usual_rank);
    return {settings.lora, rank, settings.lora_alpha.value_or(static_cast<double>(rank))};
}

std::vector<std::string> fresh_weights(const Model& model) {
    std::vector<std::string> names;
    if (const NewHead* head = model.new_head()) names = head->tensors();
    for (const Adapter& adapter : model.adapters()) names.insert(names.end(), {adapter.a, adapter.b});
    return names;
}

}  // namespace ortrain
