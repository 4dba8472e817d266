#pragma once

#include <cstddef>
#include <cstdint>

namespace ortrain::text {

/// Half-open, and in bytes where it is of a text.
struct Span {
    size_t begin = 0;
    size_t end = 0;

    size_t size() const { return end - begin; }
    bool operator==(const Span&) const = default;
};

struct Token {
    int32_t id = 0;
    Span span;

    bool operator==(const Token&) const = default;
};

}  // namespace ortrain::text
