#include "data/class_list.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <ranges>

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

std::string written(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Empty for anything but a string or a number.
std::string spelled(const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.is_number() ? written(value) : "";
}

/// Python's repr() of a list or a dict as JSON: its strings in double quotes, and its numbers as strings.
std::string python_as_json(std::string_view text) {
    std::string json;
    for (size_t at = 0; at < text.size(); ++at) {
        const char first = text[at];
        std::string word;
        if (first == '\'' || first == '"') {
            for (++at; at < text.size() && text[at] != first; ++at) {
                if (text[at] == '\\' && at + 1 < text.size()) ++at;
                word += text[at];
            }
        } else if (first >= '0' && first <= '9') {
            word = text.substr(at, text.find_first_not_of("0123456789", at) - at);
            at += word.size() - 1;
        } else {
            json += first;
            continue;
        }
        json += written(word);
    }
    return json;
}

std::string python_string(const std::string& name) {
    std::string quoted = "'";
    for (const char letter : name) {
        if (letter == '\'' || letter == '\\' || letter == '\n') quoted += '\\';
        quoted += letter == '\n' ? 'n' : letter;
    }
    return quoted + '\'';
}

}  // namespace

ClassList::ClassList(const std::string& text) {
    Json value = Json::parse(text, nullptr, false);
    python_ = value.is_discarded();
    if (python_) value = Json::parse(python_as_json(text), nullptr, false);
    if (value.is_structured()) {
        read(value);
        return;
    }
    separator_ = trimmed(text).find('\n') == std::string_view::npos ? "," : "\n";
    for (const auto name : std::views::split(trimmed(text), separator_))
        names_.emplace_back(trimmed({name.begin(), name.end()}));
}

void ClassList::read(const Json& value) {
    if (!value.is_structured() || value.empty()) return;
    if (value.is_object()) {
        const bool counts = value.contains("0") && !value.front().is_number();
        form_ = counts || !read_whole_number(spelled(value.front())) ? Form::FromNumbers : Form::ToNumbers;
    }
    const bool reversed = form_ == Form::ToNumbers;
    Names names(value.size());
    for (const auto& [key, each] : value.items()) {
        const int64_t number = read_whole_number(reversed ? spelled(each) : key).value_or(-1);
        if (number >= 0 && number < std::ssize(names)) names[number] = reversed ? key : spelled(each);
    }
    if (std::ranges::count(names, "") == 0) names_ = std::move(names);
}

Json ClassList::json_of(const Names& names) const {
    Json json = form_ == Form::List ? Json(names) : Json::object();
    for (size_t number = 0; number < names.size(); ++number) {
        if (form_ == Form::FromNumbers) json[std::to_string(number)] = names[number];
        if (form_ == Form::ToNumbers) json[names[number]] = number;
    }
    return json;
}

std::string ClassList::text_of(const Names& names) const {
    if (!separator_.empty()) return fmt::to_string(fmt::join(names, separator_));
    if (!python_) return written(json_of(names));
    Names entries;
    for (const std::string& name : names) {
        const std::string quoted = python_string(name);
        entries.push_back(form_ == Form::List          ? quoted
                          : form_ == Form::FromNumbers ? fmt::format("{}: {}", entries.size(), quoted)
                                                       : fmt::format("{}: {}", quoted, entries.size()));
    }
    const std::string body = fmt::to_string(fmt::join(entries, ", "));
    return form_ == Form::List ? "[" + body + "]" : "{" + body + "}";
}

}  // namespace ortrain
