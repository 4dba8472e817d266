#pragma once

#include <span>

#include "apps/ortrain/command.h"

namespace ortrain::cli {

/// The text of docs/flags.md: every command and flag, as Markdown.
std::string flags_page(std::span<const Command> commands);

}  // namespace ortrain::cli
