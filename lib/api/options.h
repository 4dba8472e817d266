#pragma once

#include "commands/run.h"
#include "ortrain/ortrain.h"

/// Options as the command line's own flags read them.
namespace ortrain::api {

/// `owner` is what messages call the one who takes them.
void take(const Options& given, const OptionSet& declared, std::string_view owner);

/// Those of a run that do not concern its data or its loop.
RunOptions trainer_options(const Options& given);

}  // namespace ortrain::api
