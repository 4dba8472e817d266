#include "data/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/glob.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Tokens = std::initializer_list<std::string_view>;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// In any letter case.
bool is_any_of(std::string_view cell, Tokens words) {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return equal_ignoring_case(trimmed(cell), word); });
}

std::optional<double> plain_number(std::string_view text) {
    double value = 0;
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
    if (failure != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
    return value;
}

bool skip(std::string_view& text, Tokens tokens) {
    const auto found =
        std::ranges::find_if(tokens, [&](std::string_view token) { return text.starts_with(token); });
    if (found != tokens.end()) text.remove_prefix(found->size());
    return found != tokens.end();
}

bool skip_last(std::string_view& text, Tokens tokens) {
    const auto found =
        std::ranges::find_if(tokens, [&](std::string_view token) { return text.ends_with(token); });
    if (found != tokens.end()) text.remove_suffix(found->size());
    return found != tokens.end();
}

/// Takes off the sign, currency and per cent, and returns what they divide by.
double undress(std::string_view& text) {
    if (text.empty() || (is_digit(text.front()) && is_digit(text.back()))) return 1;
    const Tokens currencies{"$", "€", "£", "¥", "₹"};
    text = trimmed(text);
    skip(text, {"'"});  // what keeps a spreadsheet from reformatting it
    bool negative = text.starts_with('(') && text.ends_with(')');
    if (negative) text = text.substr(1, text.size() - 2);
    const auto skip_sign = [&] {
        if (!negative && !skip(text, {"+"})) negative = skip(text, {"-", "−", "–"});
    };
    skip_sign();
    if (skip(text, currencies)) {
        text = trimmed(text);
        skip_sign();
    }
    const bool percent = skip_last(text, {"%"});
    if (!percent) skip_last(text, currencies);
    text = trimmed(text);
    return (negative ? -1 : 1) * (percent ? 100 : 1);
}

/// Digits in groups of three or in none, then perhaps the mark, a fraction and an exponent.
std::optional<double> unsigned_number(std::string_view text, char mark, std::string_view group_mark) {
    std::array<char, 64> plain{};
    if (text.empty() || text.size() > plain.size() || (!is_digit(text[0]) && text[0] != mark))
        return std::nullopt;
    char* end = plain.data();
    const auto take_digits = [&] {
        const size_t count = std::ranges::find_if_not(text, is_digit) - text.begin();
        end = std::copy_n(text.begin(), count, end);
        text.remove_prefix(count);
        return count;
    };
    const bool may_group = take_digits() <= 3 && plain[0] != '0';
    while (may_group && !text.starts_with(mark) &&
           skip(text, {group_mark, " ", "'", "’", "\u00A0", "\u2009", "\u202F"})) {
        if (take_digits() != 3) return std::nullopt;
    }
    if (text.starts_with(group_mark)) return std::nullopt;
    end = std::replace_copy(text.begin(), text.end(), end, mark, '.');
    return plain_number({plain.data(), end});
}

}  // namespace

Meanings read_number(std::string_view cell) {
    if (const std::optional<double> value = plain_number(cell)) {
        const size_t point = cell.find('.');
        if (point == std::string_view::npos) return {value, value};
        // As in "1.234", the point might set off thousands.
        const size_t first = cell.starts_with('-') ? 1 : 0;
        const bool may_group = point + 4 == cell.size() &&
                               std::ranges::all_of(cell.substr(point + 1), is_digit) && point > first &&
                               point <= first + 3 && cell[first] != '0';
        return {value, may_group ? std::optional(std::round(*value * 1000)) : std::nullopt};
    }
    const double divisor = undress(cell);
    Meanings meanings{unsigned_number(cell, '.', ","), unsigned_number(cell, ',', ".")};
    if (meanings.point) *meanings.point /= divisor;
    if (meanings.comma) *meanings.comma /= divisor;
    return meanings;
}

std::optional<int64_t> read_whole_number(std::string_view cell) {
    const Meanings meanings = read_number(cell);
    const double value = meanings.point.value_or(meanings.comma.value_or(0.5));
    return value == std::trunc(value) && std::abs(value) < 0x1p53 ? std::optional<int64_t>(value)
                                                                  : std::nullopt;
}

std::optional<bool> read_truth(std::string_view cell) {
    if (const std::optional<int64_t> number = read_whole_number(cell))
        return number == 0 || number == 1 ? std::optional(number == 1) : std::nullopt;
    if (is_any_of(cell, {"true", "yes"})) return true;
    return is_any_of(cell, {"false", "no"}) ? std::optional(false) : std::nullopt;
}

bool is_missing(std::string_view cell) {
    return is_any_of(cell, {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "–", "—", ".",
                            "<na>", "nat", "\\n"});
}

}  // namespace ortrain
