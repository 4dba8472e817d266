#pragma once

#include "options/option.h"
#include "runtime/providers.h"
#include "transform/data_parallel.h"

/// The options of the compiler's own structs, which know nothing of flags.
namespace ortrain {

void declare(OptionSet& options, Optimizer& optimizer, std::optional<double>& learning_rate);
void declare(OptionSet& options, ProviderOptions& provider);
void declare(OptionSet& options, DataParallel& parallel);

}  // namespace ortrain
