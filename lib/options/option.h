#pragma once

#include <fmt/ranges.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "options/values.h"

namespace ortrain {

/// Which other runs must give an option the same value. Each includes those before it.
enum class Match : uint8_t {
    None,
    Ranks,        ///< those of one launch
    ResumeWarns,  ///< a resumed run may change it, and is told so
    Resume,
};

/// The one declaration of an option, bound to the member that holds its value. "--batch-size" is the flag,
/// and without its dashes the key in a TOML file and the library's name for it.
struct Option {
    enum class Kind : uint8_t {
        Switch,    ///< takes "true" or "false"
        Single,    ///< the last value counts
        Repeated,  ///< every value counts
    };

    Kind kind = Kind::Single;
    std::string name;         ///< or "MODEL", for an argument that goes by its position
    std::string placeholder;  ///< for its value, in the help
    std::string help;

    /// Checks one value and stores it. A bad one is an Error.
    std::function<void(const std::string&)> take;

    Match match = Match::None;
    std::function<std::string()> show;  ///< the value that has to match. Checkpoints store it

    std::string letter;   ///< "-o", or empty
    std::string section;  ///< of the help

    // What a shell offers for its value.
    std::vector<std::string> choices;
    bool is_path = false;

    /// What its parser makes of a value, for languages that have types.
    enum class Type : uint8_t { Text, Integer, Number };
    Type type = Type::Text;

    std::string key() const { return name.starts_with("--") ? name.substr(2) : "model"; }

    /// Where what has to match is not simply the member.
    Option matched(Match level, std::function<std::string()> value) &&;

    /// Where the parser does not list the usual values.
    Option suggesting(std::vector<std::string> values) &&;
};

/// What a command or a call of the library takes. Each struct of options has a `declare` that adds its own.
class OptionSet {
public:
    void add(const std::string& section, std::vector<Option> options);

    /// Gives a value to the option with that key. An unknown one is an Error that names `owner`.
    void set(std::string_view key, const std::string& value, std::string_view owner) const;

    /// By name, of the options that have to match at just that level.
    std::map<std::string, std::string> values(Match level) const;

    auto begin() const { return options_.begin(); }
    auto end() const { return options_.end(); }

private:
    std::vector<Option> options_;
};

/// A member as Option::show gives it.
template <class T>
std::string shown_value(const T& value) {
    return fmt::format("{}", value);
}
inline std::string shown_value(bool value) { return value ? "on" : "off"; }
template <class T>
std::string shown_value(const std::optional<T>& value) {
    return value ? shown_value(*value) : "none";
}

/// With what the member's type and the parser tell about its values.
template <class Member, class Parse>
Option described(Option option, const Parse& parse) {
    option.is_path = std::is_same_v<Member, std::filesystem::path>;
    using Parsed = std::invoke_result_t<Parse, std::string>;
    if constexpr (std::is_integral_v<Parsed>) option.type = Option::Type::Integer;
    if constexpr (std::is_floating_point_v<Parsed>) option.type = Option::Type::Number;
    if constexpr (requires { parse.names; }) option.choices = {parse.names.begin(), parse.names.end()};
    return option;
}

/// An option whose value `parse` turns into the member.
template <class Member, class Parse>
Option single(std::string name, std::string placeholder, std::string help, Member& member, Parse parse) {
    Option option = described<Member>(
        {Option::Kind::Single, std::move(name), std::move(placeholder), std::move(help)}, parse);
    option.take = [&member, parse = std::move(parse)](const std::string& text) { member = parse(text); };
    return option;
}

/// An option whose values are added to a vector or a map.
template <class Member, class Parse>
Option repeated(std::string name, std::string placeholder, std::string help, Member& member, Parse parse) {
    Option option = described<Member>(
        {Option::Kind::Repeated, std::move(name), std::move(placeholder), std::move(help)}, parse);
    option.take = [&member, parse = std::move(parse)](const std::string& text) {
        if constexpr (requires { typename Member::mapped_type; }) {
            auto [key, value] = parse(text);
            member[key] = std::move(value);
        } else {
            member.push_back(parse(text));
        }
    };
    return option;
}

Option toggle(std::string name, std::string help, bool& member, Match match = Match::None);

template <class Member, class Parse>
Option single(std::string name, std::string placeholder, std::string help, Member& member, Parse parse,
              Match match) {
    return single(std::move(name), std::move(placeholder), std::move(help), member, std::move(parse))
        .matched(match, [&member] { return shown_value(member); });
}

template <class Member, class Parse>
Option repeated(std::string name, std::string placeholder, std::string help, Member& member, Parse parse,
                Match match) {
    return repeated(std::move(name), std::move(placeholder), std::move(help), member, std::move(parse))
        .matched(match, [&member] { return shown_value(member); });
}

}  // namespace ortrain
