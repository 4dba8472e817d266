#include "text/text.h"

#include <algorithm>

namespace ortrain::text {

Text Text::rewriting(TextView source) {
    Text text;
    text.is_traced_ = source.is_traced();
    text.bytes_.reserve(source.bytes.size());
    if (text.is_traced_) text.origins_.reserve(source.bytes.size());
    return text;
}

Text Text::tracing(std::string_view input) {
    Text text;
    text.is_traced_ = true;
    text.bytes_ = input;
    text.origins_.reserve(input.size());
    for (size_t at = 0; at < input.size();) {
        const size_t begin = at;
        next_character(input, at);
        text.origins_.resize(at, {begin, at});
    }
    return text;
}

Text Text::copy_of(TextView source) {
    Text text = rewriting(source);
    text.keep(source);
    return text;
}

Text Text::edited(TextView source, std::span<const Edit> edits) {
    Text text = rewriting(source);
    size_t at = 0;
    for (const auto [character, replaces] : edits) {
        text.append(character, replaces > 0 ? source.origin(at) : source.origin_before(at));
        for (size_t i = 0; source.is_traced() && i < replaces; ++i) next_character(source.bytes, at);
    }
    return text;
}

bool overlaps(std::span<const Span> spans, Span span) {
    auto other = std::ranges::upper_bound(spans, span.begin, {}, &Span::end);
    while (other != spans.end() && other->size() == 0) ++other;
    return other != spans.end() && other->begin < span.end;
}

}  // namespace ortrain::text
