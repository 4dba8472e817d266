#include "formats/hash.h"

#include <xxhash.h>

namespace ortrain {

uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t before) {
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), before);
}

}  // namespace ortrain
