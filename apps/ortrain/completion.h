#pragma once

#include "apps/ortrain/command.h"

namespace ortrain::cli {

/// Prints a script that completes the commands' flags and values. It asks for them when it runs, so they can
/// include itself.
Command completion_command(std::function<std::vector<Command>()> commands);

}  // namespace ortrain::cli
