#pragma once

#include <span>

#include "apps/ortrain/command.h"

namespace ortrain::cli {

/// Runs the command that the first word names, with the flags of the other words and of its --config file.
/// Beside the given commands there is `completion`.
void dispatch(std::span<const Command> given, std::span<const std::string> words);

}  // namespace ortrain::cli
