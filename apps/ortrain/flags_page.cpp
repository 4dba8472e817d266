#include "apps/ortrain/flags_page.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace ortrain::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view page_head = R"(# Commands and flags

<!-- Written by `ortrain help --markdown > docs/flags.md`. A test checks that it is current. -->

This page has the same text as `ortrain COMMAND --help`. A flag that only one command takes stands under that
command, and the others under [Shared flags](#shared-flags). [The command line](command-line.md) describes exit
codes, JSON output, config files and environment variables.

| Command | What it does |
|---|---|
)";

constexpr std::string_view table_head = "\n| Flag | Meaning |\n|---|---|\n";

/// One row of a table, and the commands that declare it alike.
struct Row {
    std::string section;
    std::string text;
    Words commands;
};

std::string escaped(std::string_view text) {
    std::string markdown;
    for (const char letter : text) {
        if (std::string_view("<|*").find(letter) != std::string_view::npos) markdown += '\\';
        markdown += letter;
    }
    return markdown;
}

std::string link_to(const std::string& heading) {
    std::string anchor;
    for (const unsigned char letter : heading)
        anchor += letter == ' ' ? '-' : static_cast<char>(std::tolower(letter));
    return fmt::format("[{}](#{})", heading, anchor);
}

std::string row_text(const Option& flag) {
    return fmt::format("| `{}{}{}` | {}{} |\n", flag.letter.empty() ? "" : flag.letter + ", ", flag.name,
                       flag.placeholder.empty() ? "" : " " + flag.placeholder, escaped(flag.help),
                       flag.kind == Option::Kind::Repeated ? " (repeatable)" : "");
}

std::vector<Row> rows_of(std::span<const Command> commands) {
    std::vector<Row> rows;
    for (const Command& command : commands) {
        for (const Option& flag : command.options) {
            const std::string text = row_text(flag);
            const auto same = std::ranges::find(rows, text, &Row::text);
            if (same == rows.end() || !flag.name.starts_with('-'))
                rows.push_back({flag.section, text, {command.name}});
            else
                same->commands.push_back(command.name);
        }
    }
    return rows;
}

template <class T>
void add_once(std::vector<T>& list, const T& item) {
    if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

std::string command_part(const Command& command, const std::vector<Row>& rows) {
    std::string text =
        fmt::format("\n## {}\n\n{}.\n\n```sh\n{}\n```\n", command.name, command.summary, command.example);
    std::string table_section;
    Words shared;
    for (const Row& row : rows) {
        if (std::ranges::count(row.commands, command.name) == 0) continue;
        if (row.commands.size() > 1) {
            add_once(shared, link_to(row.section));
            continue;
        }
        // The help of some flags leans on the title of their section.
        if (row.section != table_section) text += fmt::format("\n| {} | |\n|---|---|\n", row.section);
        table_section = row.section;
        text += row.text;
    }
    return text + fmt::format("\nShared flags: {}.\n", fmt::join(shared, ", "));
}

/// A table for each set of commands that has flags of the section in common.
std::string shared_part(const std::string& section, const std::vector<Row>& rows) {
    std::vector<Words> sets;
    for (const Row& row : rows) {
        if (row.section == section && row.commands.size() > 1) add_once(sets, row.commands);
    }
    std::string text = fmt::format("\n### {}\n", section);
    for (const Words& set : sets) {
        text += fmt::format("\nFor `{}`:\n{}", fmt::join(set, "`, `"), table_head);
        for (const Row& row : rows) {
            if (row.section == section && row.commands == set) text += row.text;
        }
    }
    return text;
}

}  // namespace

std::string flags_page(std::span<const Command> commands) {
    const std::vector<Row> rows = rows_of(commands);
    std::string page(page_head);
    for (const Command& command : commands)
        page += fmt::format("| {} | {} |\n", link_to(command.name), command.summary);
    for (const Command& command : commands) page += command_part(command, rows);

    Words sections;
    for (const Row& row : rows) {
        if (row.commands.size() > 1) add_once(sections, row.section);
    }
    page += "\n## Shared flags\n";
    for (const std::string& section : sections) page += shared_part(section, rows);
    return page;
}

}  // namespace ortrain::cli
