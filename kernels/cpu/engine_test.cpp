#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdlib>

#include "kernels/cases/trial.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/engine_amx.h"

namespace ortrain::cpu {
namespace {

using Catch::Matchers::ContainsSubstring;

/// AMX as Intel's manual defines it, for tiles of 16 rows of 64 bytes.
struct EmulatedAmx {
    using Square = std::array<std::array<float, 16>, 16>;

    static inline thread_local std::array<Square, 8> registers;
    static inline thread_local bool is_configured = false;

    static Square& tile(int index) {
        if (!is_configured) std::abort();  // the processor raises #UD
        return registers.at(index);
    }

    static void configure(const amx::Configuration& configuration) {
        std::array<uint8_t, 64> expected{1};
        for (int i = 0; i < 8; ++i) {
            expected[16 + 2 * i] = 64;
            expected[48 + i] = 16;
        }
        is_configured = std::bit_cast<decltype(expected)>(configuration) == expected;
    }

    static void release() { is_configured = false; }

    template <int t>
    static void zero() {
        tile(t) = {};
    }

    template <int t>
    static void load(const float* from, int64_t stride) {
        for (int i = 0; i < 16; ++i) std::copy_n(from + i * stride / 4, 16, tile(t)[i].data());
    }

    template <int t>
    static void store(float* to, int64_t stride) {
        for (int i = 0; i < 16; ++i) std::copy_n(tile(t)[i].data(), 16, to + i * stride / 4);
    }

    /// In plain arrays, since tests are not optimised.
    template <int c, int a, int b>
    static void dot() {
        float a_numbers[512];
        float b_numbers[512];
        widen(tile(a), a_numbers);
        widen(tile(b), b_numbers);
        for (int m = 0; m < 16; ++m) {
            float* sums = tile(c)[m].data();
            for (int k = 0; k < 16; ++k) {
                const float* x = a_numbers + 32 * m + 2 * k;
                const float* y = b_numbers + 32 * k;
                for (int n = 0; n < 16; ++n) sums[n] += x[0] * y[2 * n] + x[1] * y[2 * n + 1];
            }
        }
    }

    static void widen(const Square& square, float* numbers) {
        uint16_t bf16s[512];
        __builtin_memcpy(bf16s, &square, sizeof(bf16s));
        for (int i = 0; i < 512; ++i) numbers[i] = __builtin_bit_cast(float, uint32_t{bf16s[i]} << 16);
    }
};

/// With the packing that the hardware's engine has, where this processor can run that.
const Engine& emulated_amx() {
    static const Engine engine = [] {
        const std::vector<const Engine*> all = runnable_engines();
        const auto bf16 =
            std::ranges::find_if(all, [](const Engine* one) { return one->name.ends_with("-bf16"); });
        REQUIRE(bf16 != all.end());
        return amx::engine<EmulatedAmx>("emulated-amx", **bf16);
    }();
    return engine;
}

std::vector<const Engine*> all_engines() {
    std::vector<const Engine*> all = runnable_engines();
    all.push_back(&emulated_amx());
    return all;
}

struct Forcing {
    explicit Forcing(const Engine& engine) { force_engine(&engine); }
    ~Forcing() { force_engine(nullptr); }
};

bool has_bf16_operand(const cases::Case& test) {
    return std::ranges::count(std::span(test.kernel.inputs).first(2), DType::BF16, &View::dtype) > 0;
}

void check(const cases::Cases& table) {
    const auto provider = make_cpu_provider(2);
    for (const cases::Case& test : table) {
        if (!has_bf16_operand(test)) continue;
        cases::Case exact = test;
        exact.engine_tolerance = 0;
        cases::Trial rounding_trial(test);
        cases::Trial exact_trial(exact);
        for (const Engine* engine : all_engines()) {
            const Forcing forcing(*engine);
            cases::Trial& trial =
                engine->per_word == 1 && test.engine_tolerance > 0 ? exact_trial : rounding_trial;
            const std::string fault = trial.fault_of(*provider, *provider->prepare(test.kernel));
            INFO(
                fmt::format("{} {}, on {}: {}", test.kernel.name(), test.kernel.origin, engine->name, fault));
            CHECK(fault.empty());
        }
    }
}

/// A row of `a` times a column of `b`, both float32 and `depth` long, that repeat these numbers.
float dot(const Engine& engine, const std::vector<float>& a, const std::vector<float>& b, int64_t depth) {
    std::vector<float> row(depth);
    std::vector<float> column(2 * depth);  // with gaps, so that it is packed the other way
    for (int64_t k = 0; k < depth; ++k) {
        row[k] = a[k % a.size()];
        column[2 * k] = b[k % b.size()];
    }
    std::vector<float> packed_a(engine.packed_a_floats(1, depth));
    std::vector<float> packed_b(engine.packed_b_floats(depth, 1));
    float sum = 0;
    engine.multiply(engine.packed_a(StoredMatrix::of(Matrix{row.data(), 1, depth}), packed_a.data()),
                    engine.packed_b(StoredMatrix::of(Matrix{column.data(), depth, 1, 2}), packed_b.data()),
                    {}, StoredMatrix::of(Matrix{&sum, 1, 1}), {});
    return sum;
}

const StoredMatrix large_bf16{nullptr, DType::BF16, {512, 512}, {512, 1}};
const StoredMatrix large_float32{nullptr, DType::F32, {512, 512}, {512, 1}};

TEST_CASE("every engine's matmuls agree with the reference") { check(cases::matmul_cases()); }
TEST_CASE("every engine's attention agrees with the reference") { check(cases::attention_cases()); }
TEST_CASE("every engine's convolutions agree with the reference") { check(cases::conv_cases()); }

TEST_CASE("no engine overflows, loses extreme numbers or hides a NaN") {
    for (const Engine* engine : all_engines()) {
        INFO(engine->name);
        for (const int64_t depth : {1, 2, 511, 768}) {
            for (const float x : {1.0F, -1.4140625F, 1.9921875F})
                CHECK(std::abs(dot(*engine, {x}, {x}, depth) / (x * x * depth) - 1) < 1e-4F);
            CHECK(dot(*engine, {0x1p-100F}, {0x1p90F}, depth) == 0x1p-10F * depth);
            CHECK(dot(*engine, {0x1p90F}, {0x1p-100F}, depth) == 0x1p-10F * depth);
            CHECK(dot(*engine, {0}, {3}, depth) == 0);
        }
        for (const float wild : {NAN, INFINITY}) {
            CHECK(!std::isfinite(dot(*engine, {1, wild, 2}, {1}, 40)));
            CHECK(!std::isfinite(dot(*engine, {1}, {1, wild, 2}, 40)));
        }
    }
}

TEST_CASE("every engine rounds a float32 operand to the nearest") {
    for (const Engine* engine : all_engines()) {
        INFO(engine->name);
        CHECK(std::abs(dot(*engine, {0.999999F}, {1}, 64) - 64) < 1e-4F);
        CHECK(std::abs(dot(*engine, {1}, {-0.999999F}, 64) + 64) < 1e-4F);
    }
}

TEST_CASE("an engine that disagrees with float32 is never used") {
    static const Engine faulty = [] {
        Engine engine = emulated_amx();
        engine.multiply = [](const PackedA& a, const PackedB& b, const StoredMatrix& addend,
                             const StoredMatrix& c, const Prefetch& prefetch) {
            PackedA shallow = a;
            shallow.words.columns -= amx::side;
            emulated_amx().multiply(shallow, b, addend, c, prefetch);
        };
        return engine;
    }();
    const Forcing forcing(faulty);
    CHECK_THROWS_WITH(choose_engine(large_bf16, large_bf16), ContainsSubstring("disagrees with float32"));
    take_engine_warnings();
}

TEST_CASE("float32 operands always get the float32 engine, and bfloat16 ones never a slower engine") {
    for (const int64_t disabled : {int64_t{0}, int64_t{HWY_AVX2 - 1}, int64_t{HWY_STATIC_TARGET - 1}}) {
        hwy::DisableTargets(disabled);
        CHECK(choose_engine(large_float32, large_float32).is_float32());
        CHECK(choose_engine(large_bf16, large_float32).speed >= 1);
    }
    hwy::DisableTargets(0);
    CHECK(take_engine_warnings().empty());
}

TEST_CASE("ORTRAIN_GEMM_ENGINE names an engine, or the error lists those that it could name") {
    setenv("ORTRAIN_GEMM_ENGINE", "abacus", 1);
    for (const Engine* engine : runnable_engines())
        CHECK_THROWS_WITH(choose_engine(large_bf16, large_bf16),
                          ContainsSubstring(std::string(engine->name)));
    for (const Engine* engine : runnable_engines()) {
        setenv("ORTRAIN_GEMM_ENGINE", std::string(engine->name).c_str(), 1);
        CHECK(&choose_engine(large_bf16, large_bf16) == engine);
    }
    unsetenv("ORTRAIN_GEMM_ENGINE");
}

}  // namespace
}  // namespace ortrain::cpu
