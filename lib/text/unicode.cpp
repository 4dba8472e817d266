#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "base/error.h"

namespace ortrain::text {
namespace {

struct Range {
    char32_t first;
    char32_t last;
};

// `tokenizers` takes BERT's classes from Unicode 8, and marks and normal forms from Unicode 9. These tables
// hide from utf8proc what it has learned since, up to Unicode 17. A range may take in older characters to
// which that makes no difference.

/// Punctuation, format characters and nonspacing marks that were none of those in Unicode 8.
constexpr auto since_unicode_8 = std::to_array<Range>({
    {0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},     {0xA76, 0xA76},
    {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},     {0xC77, 0xC77},     {0xC84, 0xC84},
    {0xD00, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},
    {0x180F, 0x1886},   {0x1ABF, 0x1AEB},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1DF6, 0x1DFB},
    {0x2E43, 0x2E5D},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
    {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111C9, 0x111C9}, {0x111CF, 0x111CF},
    {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x113BB, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9},
    {0x1182F, 0x11FFF}, {0x12FF1, 0x1612F}, {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46},
    {0x1E000, 0x1E6F5}, {0x1E944, 0x1E95F},
});

/// Marks, and characters that decompose or compose, that did not in Unicode 9.
constexpr auto since_unicode_9 = std::to_array<Range>({
    {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xAFA, 0xAFF},     {0xB55, 0xB55},
    {0xC04, 0xC3C},     {0xCF3, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},
    {0xECE, 0xECE},     {0x1715, 0x1715},   {0x180F, 0x180F},   {0x1ABF, 0x1AEB},   {0x1CF7, 0x1CF7},
    {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},
    {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85}, {0x11070, 0x11074}, {0x110C2, 0x110C2},
    {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF}, {0x11241, 0x11241}, {0x1133B, 0x1133B},
    {0x11382, 0x113E2}, {0x1145E, 0x1145E}, {0x1182C, 0x11B67}, {0x11D31, 0x1612F}, {0x16D63, 0x16F4F},
    {0x16F7F, 0x16F87}, {0x16FE4, 0x16FF1}, {0x1CCD6, 0x1CF46}, {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9},
});

/// U+2B820 to U+2B91F are ideographs too, but `tokenizers` leaves them out.
constexpr auto ideographs = std::to_array<Range>({{0x3400, 0x4DBF},
                                                  {0x4E00, 0x9FFF},
                                                  {0xF900, 0xFAFF},
                                                  {0x20000, 0x2A6DF},
                                                  {0x2A700, 0x2B81F},
                                                  {0x2B920, 0x2CEAF},
                                                  {0x2F800, 0x2FA1F}});

bool within(std::span<const Range> ranges, char32_t character) {
    if (character < ranges.front().first) return false;
    const auto range = std::ranges::lower_bound(ranges, character, {}, &Range::last);
    return range != ranges.end() && range->first <= character;
}

bool is_between(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

int decode(std::string_view text, size_t at, int32_t& character) {
    return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()) + at, text.size() - at, &character);
}

bool is_new(int32_t character) { return within(since_unicode_9, character); }

int combining_class(Edit edit) {
    return is_new(edit.character) ? 0 : utf8proc_get_property(edit.character)->combining_class;
}

std::vector<Edit> decomposed(std::string_view text, bool compatibly) {
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibly ? UTF8PROC_COMPAT : 0));
    std::vector<Edit> edits;
    edits.reserve(text.size());
    for (size_t at = 0; at < text.size();) {
        std::array<int32_t, 18> parts{static_cast<int32_t>(next_character(text, at))};  // U+FDFA has 18
        const int64_t count =
            parts[0] < 0x80 || is_new(parts[0])
                ? 1
                : utf8proc_decompose_char(parts[0], parts.data(), parts.size(), options, nullptr);
        ensure(count >= 0 && count <= std::ssize(parts), "a character did not decompose");
        for (int64_t i = 0; i < count; ++i) edits.push_back({static_cast<char32_t>(parts[i]), i == 0});
    }
    // utf8proc's own ordering takes quadratic time on a long run of marks.
    for (auto run = edits.begin(); run != edits.end();) {
        const auto marks = std::find_if(run, edits.end(), combining_class);
        run = std::find_if_not(marks, edits.end(), combining_class);
        if (run - marks > 1) std::ranges::stable_sort(marks, run, {}, combining_class);
    }
    return edits;
}

std::optional<char32_t> composite(char32_t starter, char32_t next) {
    constexpr char32_t first_mark = 0x300;
    if (next < first_mark || is_new(starter) || is_new(next)) return std::nullopt;
    constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    std::array pair{static_cast<int32_t>(starter), static_cast<int32_t>(next)};
    if (utf8proc_normalize_utf32(pair.data(), pair.size(), options) != 1) return std::nullopt;
    return pair[0];
}

/// A pair at a time, since utf8proc does not tell which characters of a text it has joined.
void compose(std::vector<Edit>& edits) {
    size_t kept = 0;
    Edit* starter = nullptr;
    int last_class = -1;  // of the marks since the starter, which block those of no higher class
    for (const Edit edit : edits) {
        const int own_class = combining_class(edit);
        if (starter != nullptr && last_class < own_class) {
            if (const std::optional<char32_t> joined = composite(starter->character, edit.character)) {
                *starter = {*joined, starter->replaces + edit.replaces};
                continue;
            }
        }
        if (own_class == 0) starter = &edits[kept];
        last_class = own_class == 0 ? -1 : own_class;
        edits[kept++] = edit;
    }
    edits.resize(kept);
}

/// The length of the longest start of `bytes` that a character could start with, or 1.
size_t broken_length(std::string_view bytes) {
    size_t length = 1;
    for (; length < std::min<size_t>(bytes.size(), 3); ++length) {
        const std::string completed = std::string(bytes.substr(0, length + 1)) + "\x80\x80";
        int32_t character = 0;
        if (decode(completed, 0, character) <= static_cast<int>(length)) break;
    }
    return length;
}

}  // namespace

size_t first_invalid_byte(std::string_view text) {
    int32_t character = 0;
    for (size_t at = 0; at < text.size();) {
        const int length = static_cast<uint8_t>(text[at]) < 0x80 ? 1 : decode(text, at, character);
        if (length < 0) return at;
        at += length;
    }
    return std::string_view::npos;
}

std::string with_replacement_characters(std::string_view bytes) {
    std::string text;
    for (size_t at = 0; (at = first_invalid_byte(bytes)) != std::string_view::npos;) {
        append(text.append(bytes.substr(0, at)), replacement_character);
        bytes.remove_prefix(at + broken_length(bytes.substr(at)));
    }
    return text.append(bytes);
}

char32_t next_character(std::string_view text, size_t& at) {
    int32_t character = static_cast<uint8_t>(text[at]);
    at += character < 0x80 ? 1 : decode(text, at, character);
    return character;
}

char32_t last_character(std::string_view text) {
    size_t at = text.size() - 1;
    while (!starts_character(text[at])) --at;
    return next_character(text, at);
}

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

size_t count_characters(std::string_view text) { return std::ranges::count_if(text, starts_character); }

std::string_view first_grapheme(std::string_view text) {
    size_t end = 0;
    int32_t state = 0;
    for (char32_t last = next_character(text, end); end < text.size();) {
        size_t at = end;
        const char32_t next = next_character(text, at);
        if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
        last = next;
        end = at;
    }
    return text.substr(0, end);
}

void append(std::string& text, char32_t character) {
    if (character < 0x80) return text.push_back(character);
    std::array<char, 4> bytes{};
    text.append(bytes.data(), utf8proc_encode_char(character, reinterpret_cast<uint8_t*>(bytes.data())));
}

bool is_space(char32_t character) {
    if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
    return character == 0x85 || is_between(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(char32_t character) {
    return is_between(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

// The single characters below have since moved to another category.

bool is_mark(char32_t character) {
    if (character == 0x1CF2 || character == 0x1CF3) return true;
    return is_between(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !is_new(character);
}

bool is_control(char32_t character) {
    if (character == '\t' || character == '\n' || character == '\r') return false;
    if (character < 0x80) return character < ' ' || character == 0x7F;
    return is_between(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) &&
           !within(since_unicode_8, character);
}

bool is_punctuation(char32_t character) {
    if (character < 0x80) return is_between(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
    if (character == 0x166D || character == 0x111C9) return true;
    return is_between(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) &&
           !within(since_unicode_8, character);
}

bool is_accent(char32_t character) {
    if (character < 0x80) return false;
    if (character == 0x1734 || character == 0x1171E) return true;
    return utf8proc_category(character) == UTF8PROC_CATEGORY_MN && !within(since_unicode_8, character);
}

bool is_ideograph(char32_t character) { return within(ideographs, character); }

bool is_nmt_control(char32_t character) {
    constexpr auto controls =
        std::to_array<Range>({{0x1, 0x8}, {0xB, 0xB}, {0xE, 0x1F}, {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}});
    return within(controls, character);
}

bool is_nmt_space(char32_t character) {
    constexpr std::u32string_view spaces =
        U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
    return spaces.find(character) != std::u32string_view::npos;
}

std::string_view without_leading_space(std::string_view text) {
    for (size_t at = 0; !text.empty() && is_space(next_character(text, at)); at = 0) text.remove_prefix(at);
    return text;
}

std::string_view without_trailing_space(std::string_view text) {
    while (!text.empty() && is_space(last_character(text))) {
        while (!starts_character(text.back())) text.remove_suffix(1);
        text.remove_suffix(1);
    }
    return text;
}

char32_t simple_lowercase(char32_t character) { return utf8proc_tolower(character); }

std::string lowercase(std::string_view text) {
    std::string result;
    for (size_t at = 0; at < text.size();)
        put_lowercase(next_character(text, at), [&](char32_t character) { append(result, character); });
    return result;
}

std::vector<Edit> normalized(std::string_view text, NormalForm form) {
    std::vector<Edit> edits = decomposed(text, form == NormalForm::NFKC || form == NormalForm::NFKD);
    if (form == NormalForm::NFC || form == NormalForm::NFKC) compose(edits);
    return edits;
}

}  // namespace ortrain::text
