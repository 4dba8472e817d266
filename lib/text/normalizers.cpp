#include "text/normalizers.h"

#include <algorithm>

namespace ortrain::text {
namespace {

/// `spell(character, put)` puts whatever stands for the character.
template <class Spell>
Text respell(TextView text, Spell spell) {
    Text result = Text::rewriting(text);
    for (size_t at = 0; at < text.bytes.size();) {
        const Span origin = text.origin(at);
        spell(next_character(text.bytes, at), [&](char32_t character) { result.append(character, origin); });
    }
    return result;
}

}  // namespace

Text normalize(TextView text, std::span<const Normalizer> steps) {
    if (steps.empty()) return Text::copy_of(text);
    Text result = steps.front()(text);
    for (const Normalizer& step : steps.subspan(1)) result = step(result.view());
    return result;
}

Text clean(TextView text) {
    return respell(text, [](char32_t character, auto put) {
        if (character == replacement_character || is_control(character)) return;
        put(is_space(character) ? ' ' : character);
    });
}

Text space_ideographs(TextView text) {
    return respell(text, [](char32_t character, auto put) {
        if (!is_ideograph(character)) return put(character);
        for (const char32_t each : {U' ', character, U' '}) put(each);
    });
}

Text lower_case(TextView text) {
    return respell(text, [](char32_t character, auto put) { put_lowercase(character, put); });
}

Normalizer normal_form(NormalForm form) {
    return [form](TextView text) {
        const bool is_ascii = std::ranges::all_of(text.bytes, [](uint8_t byte) { return byte < 0x80; });
        return is_ascii ? Text::copy_of(text) : Text::edited(text, normalized(text.bytes, form));
    };
}

Normalizer dropping(bool (*is_dropped)(char32_t)) { return replacing(character_class(is_dropped), ""); }

Normalizer replacing(Pattern pattern, std::string replacement) {
    return [pattern = std::move(pattern), replacement = std::move(replacement)](TextView text) {
        Text result = Text::rewriting(text);
        size_t end = 0;
        partition(text.bytes, pattern, [&](std::string_view part, bool is_match) {
            end += part.size();
            is_match ? result.append(replacement, text.origin_before(end)) : result.keep(text.slice(part));
        });
        return result;
    };
}

Normalizer stripping(bool left, bool right) {
    return [left, right](TextView text) {
        const std::string_view rest = left ? without_leading_space(text.bytes) : text.bytes;
        return Text::copy_of(text.slice(right ? without_trailing_space(rest) : rest));
    };
}

Normalizer prepending(std::string prefix) {
    return [prefix = std::move(prefix)](TextView text) {
        Text result = Text::rewriting(text);
        if (!text.bytes.empty()) result.append(prefix, text.origin(0));
        result.keep(text);
        return result;
    };
}

}  // namespace ortrain::text
