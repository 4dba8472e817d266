#pragma once

#include "commands/build_grad.h"
#include "commands/generate.h"
#include "commands/inference.h"
#include "commands/run.h"
#include "ortrain/ortrain.h"

/// The options of each call, as the command line's own flags read them.
namespace ortrain::api {

struct PredictOptions : InferenceOptions {
    std::filesystem::path output;
};

/// Those of a run that do not concern its data or its loop.
struct TrainerOptions : RunOptions {};

OptionSet declared(BuildGradOptions& build);
OptionSet declared(Settings& settings);
OptionSet declared(RunOptions& run);
OptionSet declared(InferenceOptions& inference);
OptionSet declared(PredictOptions& predict);
OptionSet declared(GenerateOptions& generate);
OptionSet declared(TrainerOptions& trainer);

/// `owner` is what messages call the one who takes them.
template <class Declared>
Declared parse(const Options& given, std::string_view owner) {
    Declared parsed;
    const OptionSet options = declared(parsed);
    for (const auto& [key, value] : given) options.set(key, value, owner);
    return parsed;
}

}  // namespace ortrain::api
