#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace ortrain {

/// XXH3 of some bytes, carried on from the hash of those before them.
uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t before);

/// The same for the pieces that `next` gives, joined, up to an empty one.
uint64_t hash_pieces(const std::function<std::span<const std::byte>()>& next, uint64_t before);

template <class Contiguous>
uint64_t hash_of(const Contiguous& elements, uint64_t before = 0) {
    return hash_bytes(std::as_bytes(std::span(elements)), before);
}

}  // namespace ortrain
