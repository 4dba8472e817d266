#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

/// For advice that is to be pasted into a command.
namespace ortrain {

/// Between two of those marks. Each within the text gives way to `escaped`.
inline std::string enclosed(std::string_view text, char mark, std::string_view escaped) {
    std::string result(1, mark);
    for (const char letter : text) result += letter == mark ? escaped : std::string_view(&letter, 1);
    return result + mark;
}

inline std::string shell_word(const std::string& text) {
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::string_view(",./_-").find(letter) != std::string_view::npos;
    };
    return std::ranges::all_of(text, is_plain) ? text : enclosed(text, '\'', R"('\'')");
}

/// As one of the names that --classes takes.
inline std::string list_item(const std::string& text) {
    return text.find_first_of(",\"") == std::string::npos ? text : enclosed(text, '"', R"("")");
}

}  // namespace ortrain
