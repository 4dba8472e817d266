#include "formats/spill_buffer.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "formats/hash.h"

namespace ortrain {

TEST_CASE("A buffer that has spilled reads, hashes and maps as one in memory") {
    std::mt19937 random(1);
    SpillBuffer buffer(1000);
    std::vector<std::byte> whole;
    while (whole.size() < 300'000) {
        std::vector<std::byte> piece(random() % 900);
        std::ranges::generate(piece, [&] { return static_cast<std::byte>(random()); });
        buffer.append(piece);
        whole.insert(whole.end(), piece.begin(), piece.end());

        std::vector<std::byte> last(std::min<size_t>(whole.size(), random() % 3000));
        buffer.read(std::ssize(whole) - std::ssize(last), last);
        REQUIRE(std::ranges::equal(last, std::span(whole).last(last.size())));
    }
    CHECK(buffer.resident_bytes() <= 1000);
    CHECK(buffer.hash(7) == hash_of(whole, 7));
    CHECK(std::ranges::equal(buffer.map().bytes(), whole));
    CHECK(SpillBuffer().hash(7) == hash_of(std::string_view(), 7));
}

}  // namespace ortrain
