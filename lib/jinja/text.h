#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ortrain::jinja {

/// A number that the caller gives to a piece of its data. Zero is the template's own text.
using Origin = size_t;

/// UTF-8 that remembers which of its bytes came from the data, through all that a template does to it.
class Text {
public:
    struct Span {
        size_t begin;
        size_t end;
        Origin origin;

        bool operator==(const Span&) const = default;
    };

    Text() = default;
    explicit Text(std::string_view bytes, Origin origin = 0) { append(bytes, origin); }

    std::string_view view() const { return bytes_; }
    size_t size() const { return bytes_.size(); }
    bool empty() const { return bytes_.empty(); }

    /// Of the data, in order.
    const std::vector<Span>& spans() const { return spans_; }

    /// Growing beyond the limit is an Error.
    Text& append(std::string_view bytes, Origin origin = 0);
    Text& append(const Text& other) { return append(other, 0, other.size()); }
    Text& append(const Text& other, size_t begin, size_t end);

    Text slice(size_t begin, size_t end) const;

    /// Visits each character with its origin: `visit(bytes, origin)`.
    template <class Visit>
    void for_each_character(const Visit& visit) const {
        auto span = spans_.begin();
        for (size_t at = 0, next = 0; at < size(); at = next) {
            next = after_character(at);
            while (span != spans_.end() && span->end <= at) ++span;
            visit(view().substr(at, next - at), span != spans_.end() && span->begin <= at ? span->origin : 0);
        }
    }

private:
    size_t after_character(size_t at) const;

    std::string bytes_;
    std::vector<Span> spans_;
};

/// An Error where a value of that many bytes would be beyond the limit.
void check_weight(double bytes);

}  // namespace ortrain::jinja
