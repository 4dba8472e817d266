#include "apps/ortrain/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "apps/ortrain/toml.h"
#include "base/error.h"
#include "base/files.h"
#include "base/glob.h"

namespace ortrain::cli {
namespace {

/// The flag that an entry sets in a command, or null.
const Option* flag_for(const TomlEntry& entry, const Command& command) {
    if (!entry.table.empty() && entry.table != command.name) return nullptr;
    std::string key = entry.key;
    std::ranges::replace(key, '_', '-');
    const auto flag = std::ranges::find(command.options, key, &Option::key);
    return flag == command.options.end() ? nullptr : &*flag;
}

void check_known(const TomlEntry& entry, std::span<const Command> commands) {
    if (!entry.table.empty() && std::ranges::count(commands, entry.table, &Command::name) == 0) {
        throw bad_input("[{}] is no command; put its keys at the top, or under one such as [run]",
                        entry.table);
    }
    // Or `predict` would write over the model that `run` made.
    if (entry.table.empty() && entry.key == "output")
        throw bad_input("each command writes another file; put 'output' under one, such as [run]");
    std::vector<std::string> keys;
    for (const Command& command : commands) {
        if (flag_for(entry, command) != nullptr) return;
        if (!entry.table.empty() && entry.table != command.name) continue;
        for (const Option& flag : command.options) {
            if (std::ranges::count(keys, flag.key()) == 0) keys.push_back(flag.key());
        }
    }
    const std::vector<std::string> near = near_names(entry.key, keys);
    throw bad_input("'{}' is no flag{}; {}", entry.key, entry.table.empty() ? "" : " of " + entry.table,
                    near.empty() ? "write `name = value` for each, without the dashes"
                                 : fmt::format("did you mean '{}'?", near.front()));
}

/// As the command line would have them.
std::vector<std::string> values_of(const TomlEntry& entry, const Option& flag) {
    if (flag.kind == Option::Kind::Repeated || entry.values.size() == 1) return entry.values;
    if (flag.placeholder.find(',') != std::string::npos)
        return {fmt::to_string(fmt::join(entry.values, ","))};
    throw bad_input("'{}' takes one value, but has {}; give it once, and put text in quotes", entry.key,
                    entry.values.size());
}

FlagValues values_for(const Command& command, std::vector<TomlEntry> entries) {
    std::ranges::stable_partition(entries, [](const TomlEntry& entry) { return entry.table.empty(); });
    FlagValues values;
    std::set<std::pair<std::string, const Option*>> seen;
    for (const TomlEntry& entry : entries) {
        const Option* flag = flag_for(entry, command);
        if (flag == nullptr) continue;
        if (!seen.emplace(entry.table, flag).second)
            throw bad_input("'{}' is set twice; give it once", entry.key);
        values[flag->name] = values_of(entry, *flag);
    }
    return values;
}

std::string text_of(const MappedFile& file) {
    std::string text(file.text());
    if (text.find('\0') != std::string::npos)
        throw bad_input("it is binary or UTF-16; save it as TOML in UTF-8");
    // Where lines end in a carriage return alone, one comment would swallow the rest of the file.
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    return text;
}

}  // namespace

FlagValues read_config(const std::filesystem::path& path, const std::string& command,
                       std::span<const Command> commands) {
    const MappedFile file(path);
    try {
        const auto entries = parse_toml(text_of(file));
        for (const TomlEntry& entry : entries) check_known(entry, commands);
        return values_for(*std::ranges::find(commands, command, &Command::name), entries);
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

}  // namespace ortrain::cli
