#include "jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "text/unicode.h"

namespace ortrain::jinja {
namespace {

constexpr size_t nowhere = std::string_view::npos;

std::string_view first_character(std::string_view text) {
    return {text.begin(), std::find_if(text.begin() + 1, text.end(), text::starts_character)};
}

std::string_view last_character(std::string_view text) {
    size_t at = text.size() - 1;
    while (at > 0 && !text::starts_character(text[at])) --at;
    return text.substr(at);
}

/// Python counts the four ASCII separators too.
bool is_space(std::string_view character) {
    const char32_t code = code_point(character);
    return text::is_space(code) || (code >= 0x1c && code <= 0x1f);
}

size_t first_space(std::string_view text, size_t at) {
    for (; at < text.size(); at += first_character(text.substr(at)).size()) {
        if (is_space(first_character(text.substr(at)))) return at;
    }
    return nowhere;
}

}  // namespace

char32_t code_point(std::string_view character) {
    utf8proc_int32_t code = 0;
    utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()), std::ssize(character),
                     &code);
    return code < 0 ? 0xFFFD : code;
}

int64_t length_of(std::string_view text) { return std::ranges::count_if(text, text::starts_character); }

size_t find(std::string_view text, std::string_view part, size_t from) {
    if (part.empty()) return from;
    if (from + part.size() > text.size()) return nowhere;
    const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
    return found == nullptr ? nowhere : static_cast<const char*>(found) - text.data();
}

std::string_view stripped(std::string_view text, Side side, std::optional<std::string_view> characters) {
    std::set<std::string_view> unwanted;
    for (std::string_view rest = characters.value_or(""); !rest.empty();)
        rest.remove_prefix(unwanted.insert(first_character(rest)).first->size());
    const auto goes = [&](std::string_view each) {
        return characters ? unwanted.contains(each) : is_space(each);
    };
    while (side != Side::Right && !text.empty() && goes(first_character(text)))
        text.remove_prefix(first_character(text).size());
    while (side != Side::Left && !text.empty() && goes(last_character(text)))
        text.remove_suffix(last_character(text).size());
    return text;
}

Text strip(const Text& text, Side side, std::optional<std::string_view> characters) {
    if (text.empty()) return text;
    const std::string_view kept = stripped(text.view(), side, characters);
    const size_t begin = kept.data() - text.view().data();
    return text.slice(begin, begin + kept.size());
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t most) {
    if (separator == "") throw bad_input("the separator is empty");
    const std::string_view bytes = text.view();
    std::vector<Text> parts;
    for (size_t at = 0;;) {
        if (!separator) at = bytes.size() - stripped(bytes.substr(at), Side::Left).size();
        if (!separator && at == bytes.size()) return parts;
        const size_t cut = std::ssize(parts) == most ? nowhere
                           : separator               ? find(bytes, *separator, at)
                                                     : first_space(bytes, at);
        check_weight(parts.size() * sizeof(Text));
        parts.push_back(text.slice(at, std::min(cut, bytes.size())));
        if (cut == nowhere) return parts;
        at = cut + separator.value_or("").size();
    }
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t most) {
    Text result;
    if (old.empty()) {
        text.for_each_character([&](std::string_view character, Origin origin) {
            if (most != 0) result.append(replacement);
            if (most > 0) --most;
            result.append(character, origin);
        });
        return most != 0 ? result.append(replacement) : result;
    }
    size_t at = 0;
    for (size_t cut = 0; most != 0 && (cut = find(text.view(), old, at)) != nowhere; at = cut + old.size()) {
        result.append(text, at, cut).append(replacement);
        if (most > 0) --most;
    }
    return result.append(text, at, text.size());
}

Text in_case(const Text& text, Case wanted) {
    Text result;
    bool follows_letter = false;
    text.for_each_character([&](std::string_view character, Origin origin) {
        const auto code = static_cast<utf8proc_int32_t>(code_point(character));
        const bool is_raised = wanted == Case::Upper || (wanted == Case::Capitalized && result.empty()) ||
                               (wanted == Case::Title && !follows_letter);
        std::string changed;
        text::append(changed, is_raised ? utf8proc_toupper(code) : utf8proc_tolower(code));
        result.append(is_raised && character == "ß" ? "SS" : changed, origin);
        follows_letter = utf8proc_toupper(code) != utf8proc_tolower(code);
    });
    return result;
}

}  // namespace ortrain::jinja
