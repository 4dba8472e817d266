#include "formats/hash.h"

#include <xxhash.h>

#include <memory>

namespace ortrain {

uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t before) {
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), before);
}

uint64_t hash_pieces(const std::function<std::span<const std::byte>()>& next, uint64_t before) {
    const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
    if (!state) throw std::bad_alloc();
    XXH3_64bits_reset_withSeed(state.get(), before);
    for (std::span<const std::byte> piece = next(); !piece.empty(); piece = next())
        XXH3_64bits_update(state.get(), piece.data(), piece.size());
    return XXH3_64bits_digest(state.get());
}

}  // namespace ortrain
