#include "apps/ortrain/dispatch.h"

#include <fmt/ranges.h>

#include "apps/ortrain/completion.h"
#include "apps/ortrain/config.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/flags_page.h"
#include "base/error.h"
#include "base/glob.h"
#include "base/overwrite.h"

namespace ortrain::cli {
namespace {

std::string overview(std::span<const Command> commands) {
    std::string text = "Trains ONNX models, with no Python.\n\nUsage: ortrain COMMAND [MODEL] [FLAGS]\n\n";
    for (const Command& command : commands)
        text += fmt::format("  {:<12}{}\n", command.name, command.summary);
    return text +
           "\n`ortrain COMMAND --help` lists a command's flags, and `ortrain --version` gives the version."
           "\n`ortrain help --markdown` prints every command and flag as one page.";
}

const Command& find_command(std::span<const Command> commands, const std::string& name) {
    std::vector<std::string> names;
    for (const Command& command : commands) {
        if (command.name == name) return command;
        names.push_back(command.name);
    }
    throw bad_input("there is no command '{}'; begin with one of {}", name, fmt::join(names, ", "));
}

Error unknown_word(const Command& command, const std::vector<std::string>& unknown) {
    // A mistyped flag leaves its value over as well, and the flag is the cause.
    const auto flag =
        std::ranges::find_if(unknown, [](const std::string& word) { return word.starts_with('-'); });
    if (flag == unknown.end()) {
        return bad_input("'{}' belongs to no flag; see `ortrain {} --help`", unknown.front(), command.name);
    }
    const std::string name = flag->substr(0, flag->find('='));
    std::vector<std::string> known;
    for (const Option& other : command.options) known.push_back(other.name);
    if (const std::vector<std::string> near = near_names(name, known); !near.empty()) {
        return bad_input("{} has no flag {}; did you mean {}?", command.name, name, near.front());
    }
    return bad_input("{0} has no flag {1}; see `ortrain {0} --help`", command.name, name);
}

/// `source` is how a message names where the values came from.
void take_values(const Option& flag, std::span<const std::string> values, const std::string& source) {
    try {
        for (const std::string& value : values) flag.take(value);
    } catch (const Error& error) {
        throw error.within(source);
    }
}

/// Gives the flags that were not `typed` their values from the file. No path, from either, may name that
/// file.
void apply_config(const std::filesystem::path& config, const Command& command, const FlagValues& typed,
                  std::span<const Command> commands) {
    const FlagValues configured = read_config(config, command.name, commands);
    for (const Option& flag : command.options) {
        const bool is_typed = typed.contains(flag.name);
        if (!is_typed && !configured.contains(flag.name)) continue;
        const std::vector<std::string>& values = (is_typed ? typed : configured).at(flag.name);
        const std::string source = is_typed ? flag.name : fmt::format("{}: {}", config.string(), flag.key());
        if (!is_typed) take_values(flag, values, source);
        if (!flag.is_path) continue;
        for (const std::string& path : values) refuse_overwrite(source, path, {config});
    }
}

Command with_config_flag(Command command, std::filesystem::path& config) {
    command.options.add("General",
                        {single("--config", "FILE", "Read more flags from TOML", config, any_text)});
    return command;
}

void run(std::span<const Command> commands, const Command& chosen, std::span<const std::string> words) {
    std::filesystem::path config;
    const Command command = with_config_flag(chosen, config);
    const Arguments arguments = parse_arguments(command, words);
    if (arguments.help) return print_result(*arguments.help);
    if (!arguments.unknown.empty()) throw unknown_word(command, arguments.unknown);

    for (const Option& flag : command.options) {
        if (arguments.values.contains(flag.name))
            take_values(flag, arguments.values.at(flag.name), flag.name);
    }
    if (!config.empty()) apply_config(config, chosen, arguments.values, commands);
    command.run();
}

}  // namespace

void dispatch(std::span<const Command> given, std::span<const std::string> words) {
    std::vector<Command> commands(given.begin(), given.end());
    std::filesystem::path unread;
    const auto with_all_flags = [&] {
        std::vector<Command> whole;
        for (const Command& command : commands) whole.push_back(with_config_flag(command, unread));
        return whole;
    };
    commands.push_back(completion_command(with_all_flags));

    if (words.empty()) throw bad_input("no command is given\n\n{}", overview(commands));
    if (words[0] == "help" && words.size() == 2 && !words[1].starts_with('-'))
        return run(commands, find_command(commands, words[1]), std::array<std::string, 1>{"--help"});
    if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
        const bool markdown = words.size() == 2 && words[1] == "--markdown";
        return print_result(markdown ? flags_page(with_all_flags()) : overview(commands));
    }
    run(commands, find_command(commands, words[0]), words.subspan(1));
}

}  // namespace ortrain::cli
