#pragma once

#include <filesystem>

#include "apps/ortrain/parser.h"

namespace ortrain::cli {

/// What a TOML file sets of one command's flags. A key at the top serves every command that has that flag,
/// and one in a command's table overrides it. A key that no command has is an Error.
FlagValues read_config(const std::filesystem::path& path, const std::string& command,
                       std::span<const Command> commands);

}  // namespace ortrain::cli
