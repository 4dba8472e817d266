#include "jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "jinja/limits.h"
#include "text/unicode.h"

namespace ortrain::jinja {

Text& Text::append(std::string_view bytes, Origin origin) {
    const size_t begin = size();
    check_weight(begin + bytes.size() + spans_.size() * sizeof(Span));
    bytes_ += bytes;
    if (origin == 0 || bytes.empty()) return *this;
    if (spans_.empty() || spans_.back().end != begin || spans_.back().origin != origin)
        spans_.push_back({begin, begin, origin});
    spans_.back().end = size();
    return *this;
}

Text& Text::append(const Text& other, size_t begin, size_t end) {
    const auto copy_to = [&](size_t stop, Origin origin) {
        stop = std::clamp(stop, begin, end);
        append(other.view().substr(begin, stop - begin), origin);
        begin = stop;
    };
    for (auto span = std::ranges::upper_bound(other.spans_, begin, {}, &Span::end);
         span != other.spans_.end() && begin < end; ++span) {
        copy_to(span->begin, 0);
        copy_to(span->end, span->origin);
    }
    copy_to(end, 0);
    return *this;
}

Text Text::slice(size_t begin, size_t end) const {
    Text part;
    part.append(*this, begin, end);
    return part;
}

size_t Text::after_character(size_t at) const {
    for (++at; at < size() && !text::starts_character(bytes_[at]);) ++at;
    return at;
}

void check_weight(double bytes) {
    if (bytes > heaviest_value) throw bad_input("it makes a value of over {} MiB", heaviest_value >> 20);
}

}  // namespace ortrain::jinja
