#pragma once

#include <map>
#include <optional>
#include <span>

#include "apps/ortrain/command.h"

/// All that ortrain asks of CLI11, which is slow to compile and so included only once.
namespace ortrain::cli {

/// The values given for each flag, by its name.
using FlagValues = std::map<std::string, std::vector<std::string>>;

struct Arguments {
    FlagValues values;
    std::vector<std::string> unknown;
    std::optional<std::string> help;  ///< the text, where --help asks for it
};

/// Sorts the words after the command's name among its flags. A flag that lacks its value is an Error.
Arguments parse_arguments(const Command& command, std::span<const std::string> words);

}  // namespace ortrain::cli
