#pragma once

#include <span>
#include <vector>

#include "text/token.h"
#include "text/unicode.h"

/// Text on its way through a tokenizer. Where it is traced, each byte knows its origin: the character of the
/// input that it stands for.
namespace ortrain::text {

struct TextView {
    std::string_view bytes;
    const Span* origins = nullptr;

    bool is_traced() const { return origins != nullptr; }

    /// `part` is a view of these very bytes.
    TextView slice(std::string_view part) const {
        return {part, is_traced() && !part.empty() ? origins + (part.data() - bytes.data()) : nullptr};
    }

    Span origin(size_t at) const { return is_traced() ? origins[at] : Span{}; }
    Span origin(Span part) const { return {origin(part.begin).begin, origin(part.end - 1).end}; }

    /// What is inserted at `at` belongs to the character before.
    Span origin_before(size_t at) const {
        return at > 0 ? origin(at - 1) : Span{origin(0).begin, origin(0).begin};
    }
};

class Text {
public:
    /// Empty, and traced if `source` is.
    static Text rewriting(TextView source);

    /// The input itself, traced.
    static Text tracing(std::string_view input);

    static Text copy_of(TextView source);
    static Text edited(TextView source, std::span<const Edit> edits);

    void keep(TextView part) {
        bytes_ += part.bytes;
        if (part.is_traced()) origins_.insert(origins_.end(), part.origins, part.origins + part.bytes.size());
    }

    void append(std::string_view bytes, Span origin) {
        bytes_ += bytes;
        if (is_traced_) origins_.resize(bytes_.size(), origin);
    }

    void append(char32_t character, Span origin) {
        text::append(bytes_, character);
        if (is_traced_) origins_.resize(bytes_.size(), origin);
    }

    TextView view() const { return {bytes_, origins_.empty() ? nullptr : origins_.data()}; }

private:
    std::string bytes_;
    std::vector<Span> origins_;
    bool is_traced_ = false;
};

/// Whether `span` shares a byte with any of `spans`, which are sorted and disjoint.
bool overlaps(std::span<const Span> spans, Span span);

}  // namespace ortrain::text
