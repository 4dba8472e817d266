#include "train/run_fingerprint.h"

#include <sstream>

#include "data/preprocessing.h"
#include "formats/hash.h"
#include "model/model_hash.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

constexpr const char* unused_rows_key = "the state of unused rows";

std::string describe_trained(const ProgramCache& programs) {
    std::set<std::string> names;
    for (const StepRecipe::Trained& each : programs.recipe().trained) names.insert(label_of(each.parameter));
    return fmt::format("{} weights ({:08x})", names.size(),
                       hash_of(fmt::format("{}", fmt::join(names, "\n"))) >> 32);
}

std::string describe_loss(const Task& task) {
    Names losses;
    for (const Loss* loss : task.settings.losses) losses.emplace_back(loss->name);
    if (losses.empty()) losses.emplace_back(task.name().empty() ? "the model's own" : task.name());
    std::string text = fmt::format("{} of '{}'", fmt::join(losses, ", "), fmt::join(task.targets, "', '"));
    for (const Module& frozen : task.frozen_modules())
        text += fmt::format(", with a {} of {}", frozen.prefix.substr(0, frozen.prefix.size() - 1),
                            describe_model(frozen.model.graph()));
    return text;
}

std::string describe_data(const Examples& examples) {
    if (!examples.data) return "synthetic";
    return fmt::format("{} examples ({:016x})", examples.data->examples(), examples.data->fingerprint());
}

}  // namespace

Fingerprint options_matched(const TrainingPlan& plan, const LoopOptions& loop, Match level) {
    auto [settings, plan_options, loop_options] = std::tuple(plan.task().settings, plan.options(), loop);
    OptionSet options;
    declare(options, settings, plan_options, loop_options);
    return options.values(level);
}

Fingerprint identity_of(const TrainingPlan& plan, const LoopOptions& loop) {
    const Examples& examples = plan.training()->examples;
    Fingerprint identity = options_matched(plan, loop, Match::Resume);
    identity.insert(
        {{"the model", describe_model(plan.task().model.graph())},
         {"the loss", describe_loss(plan.task())},
         {"what is trained", describe_trained(plan.programs())},
         {"the data", describe_data(examples)},
         // These go by what came of them, which the model or the data may have decided.
         {"--batch-norm", plan.programs().recipe().statistics.empty() ? "frozen" : "train"},
         {"--batch-size", std::to_string(examples.batch.examples)},
         {"--val-data",
          plan.options().validation_data.empty() ? "none" : describe_data(plan.inference()->examples)}});
    if (const auto image = Preprocessing::parse(plan.options().format.preprocessing).image)
        identity["--normalize"] = format_as(image->normalization);
    const auto leaves_rows_out = [](const StepRecipe::Trained& each) { return each.used.has_value(); };
    if (std::ranges::any_of(plan.programs().recipe().trained, leaves_rows_out))
        identity[unused_rows_key] = "none";
    return identity;
}

bool has_no_state_for_unused_rows(const Fingerprint& identity) { return identity.contains(unused_rows_key); }

std::vector<const Loss*> losses_in(const Fingerprint& identity) {
    std::vector<const Loss*> losses;
    const auto described = identity.find("the loss");
    if (described == identity.end()) return losses;
    std::istringstream words(described->second);
    for (std::string word; words >> word;) {
        const Loss* loss = find_loss(word.substr(0, word.find(',')));
        if (!loss) break;
        losses.push_back(loss);
    }
    return losses;
}

}  // namespace ortrain
