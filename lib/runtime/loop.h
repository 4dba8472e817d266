#pragma once

#include "program/provider.h"

namespace ortrain {

/// A kernel::Loop on any provider. Its body is prepared and planned once, and has the loop's workspace for
/// an arena. A trip copies nothing: the body reads and writes the loop's operands where they lie.
std::unique_ptr<PreparedKernel> prepare_loop(const Kernel& kernel, const std::shared_ptr<Provider>& provider,
                                             int64_t alignment);

}  // namespace ortrain
