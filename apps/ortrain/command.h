#pragma once

#include "options/option.h"

namespace ortrain::cli {

/// A subcommand. Its options store their values where `run` finds them.
struct Command {
    std::string name;
    std::string summary;
    std::string example;  ///< one whole command line, for the help
    OptionSet options;
    std::function<void()> run;
};

// The options that most commands have.
Option model_argument(std::string help, std::filesystem::path& member);
Option output_flag(std::string help, std::filesystem::path& member);
Option json_flag(bool& member);

/// For a command that has no default model.
void require_model(const std::filesystem::path& model, std::string_view command);

}  // namespace ortrain::cli
