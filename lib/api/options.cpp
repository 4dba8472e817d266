#include "api/options.h"

#include "engine/options.h"
#include "tasks/registry.h"

namespace ortrain::api {

void take(const Options& given, const OptionSet& declared, std::string_view owner) {
    for (const auto& [key, value] : given) declared.set(key, value, owner);
}

RunOptions trainer_options(const Options& given) {
    RunOptions run;
    OptionSet options;
    options.add("", {single("--seed", "", "", run.plan.seed, unsigned_integer),
                     single("--init-from", "", "", run.loop.init_from, any_text)});
    declare_task_options(options, run.settings);
    declare_weight_options(options, run.settings);
    declare(options, run.plan.sizes);
    declare(options, run.plan.optimizer, run.loop.recipe.rate);
    declare_machine_options(options, run.plan);
    take(given, options, "a trainer");
    return run;
}

}  // namespace ortrain::api
