#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

TaskPtr make(ModelSetup setup) {
    if (!setup.settings.names_a_loss()) setup.settings.losses = {&causal_lm_loss};
    return std::make_shared<Supervised>(std::move(setup), std::vector{&causal_lm_loss});
}

}  // namespace

extern const TaskKind causal_lm_task{"causal-lm", is_language_model, make};

}  // namespace ortrain
