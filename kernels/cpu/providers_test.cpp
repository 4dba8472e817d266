#include <hwy/targets.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "base/error.h"
#include "kernels/cases/trial.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

namespace ortrain::cases {
namespace {

struct Subject {
    std::string_view name;
    std::unique_ptr<Provider> provider;
    int64_t disabled_targets = 0;  ///< Highway's, in which better targets have lower bits
};

/// The providers that are held to the reference.
std::vector<Subject> subjects() {
    std::vector<Subject> all;
    all.push_back({"reference", make_reference_provider()});
    all.push_back({"cpu, 1 thread", make_cpu_provider(1)});
    all.push_back({"cpu, 3 threads", make_cpu_provider(3)});
    all.push_back({"cpu, AVX2", make_cpu_provider(2), HWY_AVX2 - 1});
    all.push_back({"cpu, baseline", make_cpu_provider(1), HWY_STATIC_TARGET - 1});
    return all;
}

void check(const Cases& cases) {
    const std::vector<Subject> all = subjects();
    for (const Case& test : cases) {
        Trial trial(test);
        for (const auto& [name, provider, disabled_targets] : all) {
            hwy::DisableTargets(disabled_targets);
            const std::string fault = trial.fault_of(*provider, *provider->prepare(test.kernel));
            INFO(fmt::format("{} {}, on {}: {}", test.kernel.name(), test.kernel.origin, name, fault));
            CHECK(fault.empty());
        }
    }
    hwy::DisableTargets(0);
}

/// The first element of the only output.
double run_once(Provider& provider, const Case& test) {
    const Trial trial(test);
    const Bytes output = trial.run(provider, *provider.prepare(test.kernel))[0];
    return load_number(trial.output(0).dtype, &output[trial.output(0).start]);
}

TEST_CASE("every operation agrees with the reference, in every type") { check(scalar_op_cases()); }
TEST_CASE("Maps of the usual layouts agree with the reference") { check(map_layout_cases()); }
TEST_CASE("random Maps agree with the reference") { check(random_map_cases()); }
TEST_CASE("matmuls agree with the reference") { check(matmul_cases()); }
TEST_CASE("attention agrees with the reference") { check(attention_cases()); }
TEST_CASE("convolutions agree with the reference") { check(conv_cases()); }
TEST_CASE("pools agree with the reference") { check(pool_cases()); }
TEST_CASE("indexing and random numbers agree with the reference") { check(indexing_cases()); }

TEST_CASE("an index out of range is an error that names the node, the index and the range") {
    const View table = dense({1, 5, 2});
    const View indices = dense({3}, DType::I64);
    const View lines = dense({1, 3, 2});
    for (const Subject& subject : subjects()) {
        for (const double index : {5, -6}) {
            const auto message = Catch::Matchers::StartsWith(
                fmt::format("embed: index {} is outside the valid range, -5 to 4", index));
            const Case gather{{kernel::Gather{}, {table, indices}, {lines}, "embed"}, {{1, {0, index, 4}}}};
            const Case scatter{{kernel::Scatter{}, {table, indices, lines}, {table}, "embed"}, gather.values};
            CHECK_THROWS_WITH(run_once(*subject.provider, gather), message);
            CHECK_THROWS_WITH(run_once(*subject.provider, scatter), message);
        }
    }
}

TEST_CASE("a sum of millions of floats stays accurate") {
    const kernel::Map sum{{Instruction::number(DType::F32, 0.1)}, {{0, Combine::Sum}}};
    for (const Extents& kept : {Extents{1, 1}, Extents{1, 16}}) {
        const View total = broadcast(dense(kept), {3'000'000, 16});
        const double expected = double{0.1F} * total.size() / kept[1];
        CHECK(std::abs(run_once(*make_cpu_provider(2), {{sum, {}, {total}}}) / expected - 1) < 1e-6);
    }
}

TEST_CASE("a function has the same bits in a fused loop as in a loop of its own") {
    constexpr int64_t count = 4000;
    std::vector<double> values;
    for (int64_t i = 0; i < count; ++i) values.push_back(std::sinh((i - 0.5 * count) / 370));
    const auto provider = make_cpu_provider(1);
    // Of a number that a whole row shares, it is taken outside the fused loop.
    const auto results = [&](ScalarOp op, int64_t columns) {
        std::vector<double> repeated;
        for (const double value : values) repeated.insert(repeated.end(), columns, value);
        const kernel::Map map{{Instruction::load(DType::F32, 0), Instruction::apply(DType::F32, op, 0)},
                              {{1}}};
        const View y = dense({count, 32});
        const Case test{{map, {broadcast(dense({count, columns}), y.shape)}, {y}}, {{0, repeated}}};
        return Trial(test).run(*provider, *provider->prepare(test.kernel))[0];
    };
    for (const int64_t disabled : {int64_t{0}, int64_t{HWY_AVX2 - 1}}) {
        hwy::DisableTargets(disabled);
        for (const ScalarOp op : {ScalarOp::Exp, ScalarOp::Sigmoid, ScalarOp::Erf, ScalarOp::Tanh}) {
            const bool agree = results(op, 1) == results(op, 32);
            CHECK(agree);
        }
    }
    hwy::DisableTargets(0);
}

TEST_CASE("the CPU flushes denormals on every thread, and only while a kernel runs") {
    const View matrix = dense({128, 128});
    const kernel::Map square{
        {Instruction::load(DType::F32, 0), Instruction::apply(DType::F32, ScalarOp::Mul, 0, 0)}, {{1}}};
    const auto provider = make_cpu_provider(2);
    for (const Kernel& kernel : {Kernel{square, {dense({100'000})}, {dense({100'000})}},
                                 Kernel{kernel::MatMul{}, {matrix, matrix}, {matrix}}}) {
        const Trial trial({kernel, {{0, {1e-21}}, {1, {1e-21}}}});
        const Bytes output = trial.run(*provider, *provider->prepare(kernel))[0];
        CHECK(std::count(output.begin(), output.end(), std::byte{0}) == 4 * kernel.outputs[0].size());
        const volatile float tiny = 1e-21F;
        CHECK(tiny * tiny > 0);
    }
}

}  // namespace
}  // namespace ortrain::cases
