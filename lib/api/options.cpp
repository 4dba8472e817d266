#include "api/options.h"

#include "api/boundary.h"
#include "engine/options.h"
#include "tasks/registry.h"

namespace ortrain::api {
namespace {

/// The options that a struct declares, after the paths whose meaning only the call knows.
OptionSet all_of(auto& members, std::vector<Option> paths = {}) {
    OptionSet options;
    options.add("", std::move(paths));
    declare(options, members);
    return options;
}

OptionInfo::Value value_of(const Option& option) {
    using enum OptionInfo::Value;
    if (option.kind == Option::Kind::Switch) return Switch;
    if (option.is_path) return Path;
    return option.type == Option::Type::Integer  ? Integer
           : option.type == Option::Type::Number ? Number
                                                 : Text;
}

template <class Declared>
std::vector<OptionInfo> describe() {
    Declared members;
    std::vector<OptionInfo> all;
    for (const Option& option : declared(members)) {
        all.push_back({option.key(), value_of(option), option.kind == Option::Kind::Repeated,
                       option.placeholder, option.help});
    }
    return all;
}

}  // namespace

OptionSet declared(BuildGradOptions& build) { return all_of(build); }
OptionSet declared(Settings& settings) { return all_of(settings); }
OptionSet declared(GenerateOptions& generate) { return all_of(generate); }

OptionSet declared(RunOptions& run) {
    return all_of(run, {single("--output", "PATH", "The trained model. Default: beside the model",
                               run.loop.output, any_text)});
}

OptionSet declared(InferenceOptions& inference) {
    return all_of(inference, {single("--data", "PATH", "The examples", inference.plan.data, any_text)});
}

OptionSet declared(PredictOptions& predict) {
    OptionSet options = declared(static_cast<InferenceOptions&>(predict));
    options.add("", {single("--output", "PATH", "A .csv or .npz file, or a folder for images", predict.output,
                            any_text)});
    return options;
}

OptionSet declared(TrainerOptions& trainer) {
    OptionSet options;
    options.add("", {single("--seed", "N", "For dropout. Default: 0", trainer.plan.seed, unsigned_integer),
                     single("--init-from", "PATH", "Start from whatever fits of this checkpoint",
                            trainer.loop.init_from, any_text)});
    declare_task_options(options, trainer.settings);
    declare_weight_options(options, trainer.settings);
    declare(options, trainer.plan.sizes);
    declare(options, trainer.plan.optimizer, trainer.loop.recipe.rate);
    declare_machine_options(options, trainer.plan);
    return options;
}

std::vector<OptionInfo> options_of(std::string_view call) {
    static constexpr std::array<std::string_view, 8> calls{"build_grad", "inspect", "plan",     "run",
                                                           "evaluate",   "predict", "generate", "Trainer"};
    static constexpr std::array describers{describe<BuildGradOptions>, describe<Settings>,
                                           describe<RunOptions>,       describe<RunOptions>,
                                           describe<InferenceOptions>, describe<PredictOptions>,
                                           describe<GenerateOptions>,  describe<TrainerOptions>};
    return guarded([&] { return describers[choice(std::string(call), calls)](); });
}

}  // namespace ortrain::api
