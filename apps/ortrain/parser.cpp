#include "apps/ortrain/parser.h"

#include <CLI/CLI.hpp>

#include "base/error.h"

namespace ortrain::cli {
namespace {

CLI::Option* declare(CLI::App& app, const Option& flag) {
    const std::string names = flag.letter.empty() ? flag.name : flag.letter + "," + flag.name;
    if (flag.kind == Option::Kind::Switch) return app.add_flag(names)->take_all();
    return app.add_option(names)->type_name(flag.placeholder)->take_all();
}

}  // namespace

Arguments parse_arguments(const Command& command, std::span<const std::string> words) {
    CLI::App app(command.summary, "ortrain " + command.name);
    app.allow_extras();
    app.footer("Example:\n  " + command.example);
    app.set_help_flag("-h,--help", "Print this help")->group("General");
    std::map<std::string, const CLI::Option*> options;
    for (const Option& flag : command.options) {
        const std::string help =
            flag.kind == Option::Kind::Repeated ? flag.help + " (repeatable)" : flag.help;
        options[flag.name] = declare(app, flag)->description(help)->group(flag.section);
    }

    Arguments arguments;
    try {
        app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    } catch (const CLI::CallForHelp&) {
        arguments.help = app.help();
        return arguments;
    } catch (const CLI::ParseError& failure) {
        throw bad_input("{}; see `ortrain {} --help`", failure.what(), command.name);
    }
    for (const auto& [name, option] : options) {
        if (!option->empty()) arguments.values[name] = option->results();
    }
    arguments.unknown = app.remaining();
    std::erase(arguments.unknown, "--");
    return arguments;
}

}  // namespace ortrain::cli
