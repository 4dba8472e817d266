#include "options/option.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/wording.h"

namespace ortrain {

Option Option::matched(Match level, std::function<std::string()> value) && {
    match = level;
    show = std::move(value);
    return std::move(*this);
}

Option Option::suggesting(std::vector<std::string> values) && {
    choices = std::move(values);
    return std::move(*this);
}

void OptionSet::add(const std::string& section, std::vector<Option> options) {
    for (Option& option : options) {
        option.section = section;
        options_.push_back(std::move(option));
    }
}

void OptionSet::set(std::string_view key, const std::string& value, std::string_view owner) const {
    const auto option = std::ranges::find(options_, key, &Option::key);
    if (option == options_.end()) {
        Names keys;
        for (const Option& each : options_) keys.push_back(each.key());
        throw bad_input("{} has no option '{}'; {}", owner, key, suggestion(key, keys));
    }
    try {
        option->take(value);
    } catch (const Error& error) {
        throw error.within(key);
    }
}

std::map<std::string, std::string> OptionSet::values(Match level) const {
    std::map<std::string, std::string> values;
    for (const Option& option : options_) {
        if (option.match == level) values[option.name] = option.show();
    }
    return values;
}

Option toggle(std::string name, std::string help, bool& member, Match match) {
    constexpr static std::array<std::string_view, 2> truths{"false", "true"};
    return Option{Option::Kind::Switch, std::move(name), "", std::move(help),
                  [&member](const std::string& text) { member = choice(text, truths) == 1; }}
        .matched(match, [&member] { return shown_value(member); });
}

}  // namespace ortrain
