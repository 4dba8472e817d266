#include "tasks/registry.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

/// Labels that would otherwise pass for classes are numbers.
TaskPtr make(ModelSetup setup) {
    if (!setup.settings.names_a_loss()) setup.settings.losses = {&mse_loss};
    return std::make_shared<Supervised>(std::move(setup), std::vector{&mse_loss});
}

}  // namespace

extern const TaskKind regress_task{.name = "regress", .make = make};

}  // namespace ortrain
