#include "data/encoders/alphabet.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "data/normal_form.h"
#include "data/spoken.h"
#include "data/words.h"
#include "formats/text_file.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

bool is_mark(std::string_view symbol) {
    return symbol.size() > 2 && ((symbol.starts_with('<') && symbol.ends_with('>')) ||
                                 (symbol.starts_with('[') && symbol.ends_with(']')));
}

std::string composed(std::string_view text) { return in_normal_form(text, text::NormalForm::NFC); }

/// With one space between its words, and none at either end.
std::string evenly_spaced(std::string_view text) {
    std::string result;
    for (size_t at = 0; at < text.size();) {
        const char32_t character = text::next_character(text, at);
        if (!text::is_space(character)) {
            text::append(result, character);
        } else if (!result.empty() && !result.ends_with(' ')) {
            result += ' ';
        }
    }
    if (result.ends_with(' ')) result.pop_back();
    return result;
}

/// A token is a string, or an object that holds one.
std::string token_in(Json config, const char* key, const std::string& usual) {
    const Json token = config[key].is_object() ? config[key]["content"] : config[key];
    return token.is_string() ? token.get<std::string>() : usual;
}

}  // namespace

Alphabet::Alphabet(Names symbols) : symbols_(std::move(symbols)) {
    for (int64_t number = 0; number < std::ssize(symbols_); ++number) {
        const std::string symbol = composed(symbols_[number]);
        if (symbol.empty() || is_mark(symbol)) continue;
        classes_.emplace(symbol, number);
        lowered_.emplace(text::lowercase(symbol), number);
        longest_ = std::max(longest_, symbol.size());
    }
}

Alphabet Alphabet::read(const std::filesystem::path& file) {
    constexpr size_t longest_symbol = 64;
    const MappedFile bytes(file);
    Names symbols{""};
    try {
        const TextFile decoded(bytes, "");
        std::string text(decoded.text());
        std::ranges::replace(text, '\r', '\n');
        for (const auto range : std::views::split(text, '\n')) {
            const std::string_view line(range.begin(), range.end());
            const std::string_view symbol = trimmed(line).empty() ? line : trimmed(line);
            if (symbol.size() > longest_symbol)
                throw bad_input("{} is no symbol; put each on a line of its own", shown(symbol));
            if (!symbol.empty()) symbols.emplace_back(symbol == "<space>" ? " " : symbol);
        }
    } catch (const Error& error) {
        throw error.within(file.string());
    }
    return Alphabet(std::move(symbols));
}

std::optional<Alphabet> Alphabet::published(const ModelFiles& files) {
    Json vocabulary = files.json("vocab.json");
    if (vocabulary.empty()) return std::nullopt;
    vocabulary.update(files.json("added_tokens.json"));
    const Json config = files.json("tokenizer_config.json");
    const std::string blank = token_in(config, "pad_token", vocabulary.contains("[PAD]") ? "[PAD]" : "<pad>");
    const std::string space = token_in(config, "word_delimiter_token", "|");

    Names symbols(vocabulary.size(), "<unused>");
    bool is_numbered = vocabulary.contains(blank);
    for (const auto& [token, number] : vocabulary.items()) {
        is_numbered = is_numbered && number.is_number_unsigned() && number < symbols.size();
        if (is_numbered) symbols[number.get<size_t>()] = token == blank ? "" : token == space ? " " : token;
    }
    if (is_numbered && std::ranges::count(symbols, "") == 1) return Alphabet(std::move(symbols));
    throw bad_input(
        "{} does not number its symbols from 0, with the blank {} among them; add --alphabet FILE",
        files.find("vocab.json").string(), shown(blank));
}

bool Alphabet::suits(int64_t classes) const {
    return classes <= std::ssize(symbols_) &&
           std::all_of(symbols_.begin() + classes, symbols_.end(), is_mark);
}

std::optional<int64_t> Alphabet::find(std::string_view piece, bool ignores_case) const {
    if (const auto found = classes_.find(piece); found != classes_.end()) return found->second;
    if (!ignores_case) return std::nullopt;
    const auto found = lowered_.find(piece == "’" ? "'" : text::lowercase(piece));
    return found == lowered_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<int64_t> Alphabet::encode(std::string_view given, bool is_speech) const {
    const std::string spelled = evenly_spaced(composed(given));
    const std::optional<int64_t> space = find(" ", false);
    std::vector<int64_t> classes;
    for (std::string_view rest = spelled; !rest.empty();) {
        size_t first_size = 0;
        const char32_t first = text::next_character(rest, first_size);
        size_t size = std::min(std::max(longest_, first_size), rest.size());
        std::optional<int64_t> number;
        for (; size >= first_size; --size) {
            if (size < rest.size() && !text::starts_character(rest[size])) continue;
            number = find(rest.substr(0, size), is_speech);
            if (number) break;
        }
        if (!number && (!is_speech || !is_silent(first))) {
            throw bad_input(
                "{} has {}, which the model's alphabet lacks; spell it with the others, or drop the row",
                shown(given), shown(rest.substr(0, first_size)));
        }
        if (!number && parts_words(first)) number = space;
        const bool is_spare = number == space && (classes.empty() || classes.back() == space);
        if (number && !is_spare) classes.push_back(*number);
        rest.remove_prefix(std::max(size, first_size));
    }
    if (!classes.empty() && classes.back() == space) classes.pop_back();
    return classes;
}

std::string Alphabet::decode(std::span<const int64_t> classes) const {
    std::string text;
    for (const int64_t number : classes) {
        if (number >= 0 && number < std::ssize(symbols_) && !is_mark(symbols_[number]))
            text += symbols_[number];
    }
    return evenly_spaced(composed(text));
}

std::string Alphabet::decode_path(std::vector<int64_t> path) const {
    return decode(std::span(path.begin(), std::unique(path.begin(), path.end())));
}

}  // namespace ortrain
