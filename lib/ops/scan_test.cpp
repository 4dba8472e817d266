#include "ops/scan.h"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ops/testing.h"

namespace ortrain {
namespace {

using testing::Bench;

Scanned recur(Value start, Value xs, Value weights, Value bias, bool reverse) {
    return scan({{start}, {xs}}, reverse, [&](const Scanned& step) -> Scanned {
        const Value h = tanh(matmul(step.states[0], weights * 2) + step.sequences[0] * bias);
        return {{h}, {h * h}};
    });
}

template <Operator T>
int64_t count_unrolled(Value x) {
    const Values unrolled = expand_unless(Values{x}, [](const Node& node) { return !node.as<op::Scan>(); });
    return std::ranges::count_if(nodes_behind(unrolled),
                                 [](const Node* node) { return node->as<T>() != nullptr; });
}

TEST_CASE("A scan runs either way, and leaves each result at its step's index") {
    Bench bench;
    const Scanned inputs{{bench.numbers({}, {0})}, {bench.numbers({3}, {1, 2, 3})}};
    const auto append_digit = [](const Scanned& step) -> Scanned {
        const Value number = step.states[0] * 10 + step.sequences[0];
        return {{number}, {number}};
    };
    CHECK(bench.values_of(scan(inputs, false, append_digit).sequences[0]) == std::vector<double>{1, 12, 123});
    CHECK(bench.values_of(scan(inputs, true, append_digit).sequences[0]) == std::vector<double>{321, 32, 3});
    CHECK(bench.values_of(scan(inputs, true, append_digit).states[0]) == std::vector<double>{321});
}

TEST_CASE("A scan has first and second derivatives") {
    Bench bench;
    const Values inputs{bench.random({2, 2}), bench.random({3, 2, 2}), bench.random({2, 2}),
                        bench.random({2})};
    const Scanned results = recur(inputs[0], inputs[1], inputs[2], inputs[3], GENERATE(false, true));
    bench.check_gradients(results.states[0], inputs);
    bench.check_gradients(results.sequences[0], inputs);
    bench.check_gradients(gradients(sum_all(results.sequences[0]), inputs)[2], inputs);
}

TEST_CASE("Scans nest, and the inner one may capture from both levels") {
    Bench bench;
    const Value rows = bench.random({2, 3});
    const Value factor = bench.random({});
    const Value start = bench.random({});
    const Scanned results = scan({{start}, {rows}}, false, [&](const Scanned& row) -> Scanned {
        return scan({row.states, row.sequences}, true, [&](const Scanned& cell) -> Scanned {
            const Value next = sin(cell.states[0] * factor + cell.sequences[0]) * row.states[0];
            return {{next}, {next}};
        });
    });
    bench.check_gradients(results.sequences[0], {rows, factor, start});
}

TEST_CASE("A scan of no steps hands its states through") {
    Bench bench;
    const Value start = bench.random({2, 2});
    const Scanned results =
        recur(start, bench.random({0, 2, 2}), bench.random({2, 2}), bench.random({2}), false);
    bench.check_equal(results.states[0], start);
    CHECK(bench.gradient_of(results.states[0], start) == std::vector<double>(4, 1));
}

TEST_CASE("A weight's gradient is one matmul, and no forward matmul is repeated") {
    Bench bench;
    const Value weights = bench.random({2, 2});
    const Scanned results =
        recur(bench.random({2, 2}), bench.random({10, 2, 2}), weights, bench.random({2}), false);
    // Nothing needs the gradient of the first state.
    CHECK(count_unrolled<op::MatMul>(gradients(sum_all(results.states[0]), Values{weights})[0]) ==
          10 + 9 + 1);
}

TEST_CASE("Each step draws its own random numbers") {
    Bench bench;
    const Scanned results = scan({{}, {bench.random({2})}}, false, [&](const Scanned&) -> Scanned {
        return {{}, {random_uniform(bench.graph, {}, 0) * 2}};
    });
    const std::vector<double> drawn = bench.values_of(results.sequences[0]);
    CHECK(drawn[0] != drawn[1]);
}

TEST_CASE("A state that changes its shape is an error") {
    Bench bench;
    const auto grow = [](const Scanned& step) -> Scanned {
        return {{concat({step.states[0], step.states[0]}, 0)}, {}};
    };
    CHECK_THROWS_WITH(scan({{bench.random({1})}, {bench.random({2})}}, false, grow),
                      Catch::Matchers::ContainsSubstring("from float64[1] to float64[2]"));
}

}  // namespace
}  // namespace ortrain
