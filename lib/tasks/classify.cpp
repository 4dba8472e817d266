#include "tasks/registry.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

/// Labels that would otherwise pass for numbers are the probabilities of classes that stand each for itself.
TaskPtr make(ModelSetup setup) {
    return std::make_shared<Supervised>(std::move(setup), std::vector{&cross_entropy_loss, &bce_logits_loss});
}

}  // namespace

extern const TaskKind classify_task{.name = "classify", .make = make};

}  // namespace ortrain
