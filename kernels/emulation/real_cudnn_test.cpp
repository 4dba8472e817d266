#include <catch2/catch_test_macros.hpp>

#include "kernels/cases/cases.h"
#include "runtime/providers.h"

// The real cuDNN needs no GPU to say whether it has an engine for a graph, and what workspace that
// needs. So this checks the descriptors that the provider builds, and the workspaces that it plans.
namespace ortrain {
namespace {

std::vector<DeviceLaunch> launches_of(Provider& provider, const Kernel& kernel) {
    // Each operand's buffer starts at this address, which nothing reads.
    std::byte* const memory = provider.allocate(0, 256).get();
    const auto addresses = [&](const std::vector<View>& views) {
        std::vector<std::byte*> firsts;
        for (const View& view : views) firsts.push_back(memory + view.offset * size_of(view.dtype));
        return firsts;
    };
    return provider.record([&] {
        provider.prepare(kernel)->run({addresses(kernel.inputs), addresses(kernel.outputs), memory});
    });
}

/// Returns how many of them cuDNN runs.
int check_cases(const std::string& card, const cases::Cases& cases) {
    const auto provider = open_provider({.name = "cuda", .card = card});
    int taken = 0;
    for (const cases::Case& test : cases) {
        for (const DeviceLaunch& launch : launches_of(*provider, test.kernel)) {
            CAPTURE(card, test.kernel.origin, launch.fallback);
            CHECK_FALSE(launch.is_unexpected);
            taken += launch.path == "cuDNN" ? 1 : 0;
        }
    }
    return taken;
}

void check_card(const std::string& card, int attention, int of_real_size) {
    CHECK(check_cases(card, cases::conv_cases()) > 100);
    CHECK(check_cases(card, cases::flash_attention_cases()) == attention);
    CHECK(check_cases(card, cases::real_size_cases()) >= of_real_size);
}

TEST_CASE("the real cuDNN takes the selftest's convolutions and attention, where its documents say so") {
    for (const char* card : {"A100", "RTX4090", "H100", "RTX5090"}) check_card(card, 10, 24);
    check_card("B200", 6, 22);  // without dropout
    check_card("T4", 0, 3);     // in float32
}

}  // namespace
}  // namespace ortrain
