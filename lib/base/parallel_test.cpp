#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/testing.h"

namespace ortrain {
namespace {

using namespace std::chrono_literals;

TEST_CASE("each part runs once, whether its worker is spinning, asleep or new") {
    for (int round = 0; round < 3000; ++round) {
        std::vector<int> calls(1 + round % 9);
        run_parts(static_cast<int>(calls.size()), [&](int part) { ++calls[part]; });
        REQUIRE(std::ranges::count(calls, 1) == std::ssize(calls));
        if (round % 500 == 0) std::this_thread::sleep_for(5ms);
    }
}

TEST_CASE("the caller outwaits a slow worker") {
    std::atomic<bool> began = false;
    bool ended = false;
    run_parts(2, [&](int part) {
        if (part == 0) return began.wait(false);
        began = true;
        began.notify_one();
        std::this_thread::sleep_for(30ms);
        ended = true;
    });
    CHECK(ended);
}

TEST_CASE("parts within a part run on its thread") {
    std::atomic<int> at_home = 0;
    run_parts(3, [&](int) {
        const auto home = std::this_thread::get_id();
        run_parts(4, [&](int) { at_home += std::this_thread::get_id() == home ? 1 : 0; });
    });
    CHECK(at_home == 12);
}

TEST_CASE("of several failures, the lowest number's is reported") {
    const auto fail_from_40 = [](int64_t number) {
        if (number == 40) std::this_thread::sleep_for(10ms);
        if (number >= 40) throw bad_input("number {}.", number);
    };
    testing::check_error([&] { in_parallel(100, 4, fail_from_40); }, {"number 40."});
}

}  // namespace
}  // namespace ortrain
