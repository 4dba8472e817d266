#include "runtime/executor.h"

#include <ranges>

#include "ops/attention.h"
#include "ops/testing.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

using testing::Bench;
using testing::run_twice;

Program fused(const Computation& computation) { return Executable(computation, open_provider({})).program(); }

TEST_CASE("a pointwise chain and its reduction are one kernel, through a transpose and a reshape") {
    Graph graph;
    const Value x = input(graph, "x", {DType::F32, {4, 6}});
    const Value y = reduce_sum(tanh(reshape(transpose(exp(x) * 2, {1, 0}), {2, 3, 4})), {2});
    CHECK(fused({.inputs = {x}, .outputs = {{"y", y}}}).kernels.size() == 1);
}

TEST_CASE("a channel shuffle between two pools is one copy") {
    Graph graph;
    const Window window{{2}, {1}, {1}, {0}, {0}};
    const Value x = input(graph, "x", {DType::F32, {2, 9, 6}});
    const Value pooled = average_pool(swap_axes(x, 1, 2), window);
    const Value shuffled = reshape(swap_axes(reshape(pooled, {2, 2, 3, 8}), 1, 2), pooled.shape());
    const Value y = swap_axes(average_pool(shuffled, window), 1, 2);
    CHECK(fused({.inputs = {x}, .outputs = {{"y", y}}}).kernels.size() == 3);
}

TEST_CASE("updates that read the same gradient are one kernel") {
    Graph graph;
    const Type type{DType::F32, {8, 8}};
    const Value gradient = input(graph, "gradient", type);
    const Value weights = state(graph, "weights", type);
    const Value velocity = state(graph, "velocity", type);
    const Value faster = 0.9 * velocity + gradient;
    const Computation step{.inputs = {gradient},
                           .state = {weights, velocity},
                           .updates = {{velocity, faster}, {weights, weights - 0.1 * faster}}};
    CHECK(fused(step).kernels.size() == 1);
}

TEST_CASE("a long iota, which is computed, counts on without a gap") {
    constexpr int64_t count = (1 << 20) + 3;
    Graph graph;
    const std::vector<int64_t> numbers = evaluate(iota(graph, count)).integers();
    CHECK(std::ranges::equal(numbers, std::views::iota(int64_t{0}, count)));
}

TEST_CASE("a whole run sees the state from before it") {
    Graph graph;
    const Value a = parameter(graph, "a", Tensor::of<float>({2}, {1, 2}));
    const Value b = parameter(graph, "b", Tensor::of<float>({2}, {3, 4}));
    const Computation step{
        .state = {a, b}, .outputs = {{"a", a}}, .updates = {{a, flip(b, 0)}, {b, flip(b, 0) + a}}};
    // a: [1, 2] -> [4, 3] -> [5, 5], and b: [3, 4] -> [5, 5] -> [9, 8]
    CHECK(run_twice(Executable(step, open_provider({})), step) == std::vector<double>{4, 3, 5, 5, 9, 8});
}

TEST_CASE_METHOD(Bench, "blocked attention equals its expansion, at ragged sizes and under masks") {
    for (const int64_t keys : {1, 17, 70, 100}) {
        const int64_t queries = keys == 17 ? 40 : keys;
        CAPTURE(keys);
        const auto heads = [&](int64_t rows, int64_t columns) {
            return swap_axes(cast(random({2, rows, 2, columns}), DType::F32), 1, 2);
        };
        const Values qkv{heads(queries, keys == 100 ? 64 : 5), heads(keys, keys == 100 ? 64 : 5),
                         heads(keys, 33)};
        const Value dy = heads(queries, 33);
        const Value row = positions(graph, {queries, keys}, 0);
        const Value column = positions(graph, {queries, keys}, 1);
        const Value noise = cast(random({2, 1, 1, keys}), DType::F32);
        for (const Value bias :
             {noise, where(column < row, noise, -HUGE_VAL), where(column >= 40, noise, -3e38),
              where(abs(column - row) < 9, noise, -3e38)}) {
            Values results{fused_attention(qkv[0], qkv[1], qkv[2], bias, {0.3, true})};
            for (const Value gradient : gradients(results, Values{dy}, qkv)) results.push_back(gradient);
            const auto is_plain = [](const Node& node) { return !node.op.name().starts_with("Attention"); };
            const auto wanted = evaluate(expand_unless(results, is_plain), feeds, {"cpu", 1});
            const auto got = evaluate(results, feeds, {"cpu", 2});
            for (size_t i = 0; i < got.size(); ++i) {
                const auto near = [](double a, double b) {
                    return std::abs(a - b) < 1e-5 * (1 + std::abs(b));
                };
                CHECK(std::ranges::equal(got[i].numbers(), wanted[i].numbers(), near));
            }
        }
    }
}

// Hidden, as it takes 9 GB. `runtime_test [large]` runs it.
TEST_CASE_METHOD(Bench, "cross-entropy on 16-bit logits indexes past 2^31 elements", "[.large]") {
    constexpr int64_t rows = 43'000;
    constexpr int64_t classes = 50'000;
    Tensor scores(DType::F16, {rows, classes});
    Tensor answers(DType::I64, {rows});
    scores.set_number(rows * classes - 1, 11);
    answers.set_integer(rows - 1, classes - 1);
    const Value logits = feed(scores);
    const Value losses = cross_entropy(cast(logits, DType::F32), feed(answers), 1);
    const Value slopes = gradients(sum_all(losses), Values{logits})[0];
    const auto last = [&](Value x) { return slice(flatten(x), 0, product(x.shape()) - 1, 1); };
    const auto found = evaluate(Values{last(losses), last(slopes)}, feeds, {"cpu"});
    const double chance = std::exp(11) / (std::exp(11) + classes - 1);
    CHECK(std::abs(found[0].number() + std::log(chance)) < 1e-5);
    CHECK(std::abs(found[1].number() - (chance - 1)) < 0x1p-11);
}

}  // namespace
}  // namespace ortrain
