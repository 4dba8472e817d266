#include "apps/ortrain/completion.h"

#include <fmt/ranges.h>

#include <optional>

#include "apps/ortrain/console.h"
#include "base/error.h"

namespace ortrain::cli {
namespace {

enum class Shell : uint8_t { Bash, Zsh };
constexpr std::array<std::string_view, 2> shell_names{"bash", "zsh"};

using Words = std::vector<std::string>;

bool is_positional(const Option& flag) { return !flag.name.starts_with('-'); }

Words spellings_of(const Option& flag) {
    return flag.letter.empty() ? Words{flag.name} : Words{flag.letter, flag.name};
}

constexpr std::string_view bash_frame = R"(# Load with: source <(ortrain completion bash)
_ortrain() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} offered=
    # Bash splits --flag=value into three words.
    if [[ $word == = ]]; then word=; elif [[ $before == = ]]; then before=${{COMP_WORDS[COMP_CWORD - 2]}}; fi
    if ((COMP_CWORD == 1)); then
        offered='{} --help --version'
    else
        case ${{COMP_WORDS[1]}} in
{}        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offered" -- "$word")
}}
complete -F _ortrain ortrain)";

/// With nothing offered, `default` leaves the word to bash's own completion of paths.
std::string bash_offer(const Option& flag) {
    if (flag.is_path) return "compopt -o default";
    return flag.choices.empty() ? ":" : fmt::format("offered='{}'", fmt::join(flag.choices, " "));
}

std::string bash_case(const Command& command) {
    std::string text = fmt::format("        {})\n            case $before in\n", command.name);
    std::string positional = ":";
    Words flags{"--help"};
    for (const Option& flag : command.options) {
        if (is_positional(flag)) {
            positional = bash_offer(flag);
            continue;
        }
        flags.push_back(flag.name);
        if (flag.kind == Option::Kind::Switch) continue;
        text +=
            fmt::format("            {}) {} ;;\n", fmt::join(spellings_of(flag), " | "), bash_offer(flag));
    }
    return text + fmt::format(
                      "            *) if [[ $word == -* ]]; then offered='{}'; else {}; fi ;;\n"
                      "            esac ;;\n",
                      fmt::join(flags, " "), positional);
}

std::string bash_script(const std::vector<Command>& commands) {
    Words names;
    std::string cases;
    for (const Command& command : commands) {
        names.push_back(command.name);
        cases += bash_case(command);
    }
    return fmt::format(bash_frame, fmt::join(names, " "), cases);
}

constexpr std::string_view zsh_frame = R"(#compdef ortrain
# Save as _ortrain in a folder of $fpath, or load after compinit with: source <(ortrain completion zsh)
_ortrain() {{
    if ((CURRENT == 2)); then
        local -a subcommands=(
{}        )
        _describe command subcommands
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
{}    esac
}}
if [[ $funcstack[1] == _ortrain ]]; then _ortrain "$@"; else compdef _ortrain ortrain; fi)";

/// For the inside of a specification in single quotes.
std::string zsh_escaped(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
        if (std::string_view(R"([]:\)").find(letter) != std::string_view::npos) escaped += '\\';
        escaped += letter == '\'' ? R"('\'')" : std::string(1, letter);
    }
    return escaped;
}

std::string zsh_value(const Option& flag) {
    const std::string choices =
        flag.choices.empty() ? " " : fmt::format("({})", fmt::join(flag.choices, " "));
    return fmt::format(":{}:{}", zsh_escaped(is_positional(flag) ? flag.name : flag.placeholder),
                       flag.is_path ? "_files" : choices);
}

std::string zsh_case(const Command& command) {
    Words specifications{"--help[Print the help]"};
    for (const Option& flag : command.options) {
        if (is_positional(flag)) {
            specifications.push_back(zsh_value(flag));
            continue;
        }
        const bool has_value = flag.kind != Option::Kind::Switch;
        for (const std::string& spelling : spellings_of(flag)) {
            specifications.push_back(fmt::format("{}{}{}[{}]{}",
                                                 flag.kind == Option::Kind::Repeated ? "*" : "", spelling,
                                                 has_value && spelling == flag.name ? "=" : "",
                                                 zsh_escaped(flag.help), has_value ? zsh_value(flag) : ""));
        }
    }
    return fmt::format("    {})\n        _arguments '{}' ;;\n", command.name,
                       fmt::join(specifications, "' \\\n            '"));
}

std::string zsh_script(const std::vector<Command>& commands) {
    std::string names;
    std::string cases;
    for (const Command& command : commands) {
        names += fmt::format("            '{}:{}'\n", command.name, zsh_escaped(command.summary));
        cases += zsh_case(command);
    }
    return fmt::format(zsh_frame, names, cases);
}

}  // namespace

Command completion_command(std::function<std::vector<Command>()> commands) {
    const auto shell = std::make_shared<std::optional<Shell>>();
    Command command{
        .name = "completion",
        .summary = "Print a script with which a shell completes commands, flags and values",
        .example = "ortrain completion bash > ~/.local/share/bash-completion/completions/ortrain",
        .run = [shell, commands = std::move(commands)] {
            if (!*shell) throw bad_input("no shell is named; try `ortrain completion bash`, or zsh");
            print_result(*shell == Shell::Bash ? bash_script(commands()) : zsh_script(commands()));
        }};
    command.options.add("General", {single("SHELL", "", "bash or zsh", *shell, one_of<Shell>(shell_names))});
    return command;
}

}  // namespace ortrain::cli
