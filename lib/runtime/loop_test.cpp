#include <catch2/generators/catch_generators.hpp>

#include "base/joined.h"
#include "ops/scan.h"
#include "ops/testing.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

struct Lstm : testing::Bench {
    /// The last states, and the gradients of the sum of its outputs.
    Computation step(int64_t length, int64_t examples, int64_t hidden, bool reverse = false) {
        Computation computation;
        const auto numbers = [&](const Extents& shape, double size) {
            return cast(computation.inputs.emplace_back(random(shape, -size, size)), DType::F32);
        };
        const Values given{numbers({length, examples, 4 * hidden}, 1),
                           numbers({4 * hidden, hidden}, 1 / std::sqrt(hidden)),
                           numbers({examples, hidden}, 1)};
        const Scanned results =
            scan({{given[2], zeros_like(given[2])}, {given[0]}}, reverse, [&](const Scanned& now) -> Scanned {
                const Value sums = now.sequences[0] + matmul(now.states[0], matrix_transpose(given[1]));
                const auto gate = [&](int index) { return slice(sums, 1, index * hidden, hidden); };
                const Value memory = sigmoid(gate(0)) * now.states[1] + sigmoid(gate(1)) * tanh(gate(2));
                const Value output = sigmoid(gate(3)) * tanh(memory);
                return {{output, memory}, {output}};
            });
        for (const Value value :
             joined(results.states, gradients(sum_all(square(results.sequences[0])), given)))
            computation.outputs.push_back({std::to_string(computation.outputs.size()), value});
        return computation;
    }
};

TEST_CASE_METHOD(Lstm, "a loop gives what its steps would, one after the other") {
    // Elements that need padding; examples shared among threads; weights deeper than a block.
    const auto [length, examples, hidden] =
        GENERATE(table<int, int, int>({{2, 1, 3}, {5, 3, 7}, {4, 25, 48}, {3, 2, 160}}));
    const Computation rolled = step(length, examples, hidden, GENERATE(false, true));
    const Computation unrolled = rolled.with_results(
        expand_unless(rolled.results(), [](const Node& node) { return !node.as<op::Scan>(); }));
    const std::vector<double> wanted =
        testing::run_twice({unrolled, open_provider({"reference"})}, unrolled, feeds);
    for (const char* provider : {"reference", "cpu"})
        CHECK(testing::worst_error(testing::run_twice({rolled, open_provider({provider, 3})}, rolled, feeds),
                                   wanted) < 1e-5);
}

TEST_CASE_METHOD(Lstm, "a loop's program does not grow with its length, and its cell is fused") {
    const auto provider = open_provider({"cpu"});
    const Executable executable(step(2000, 4, 16), provider);
    CHECK(executable.program().kernels.size() ==
          Executable(step(20, 4, 16), provider).program().kernels.size());
    int loops = 0;
    for (const Kernel& kernel : executable.program().kernels) {
        const auto* loop = std::get_if<kernel::Loop>(&kernel.kind);
        if (!loop) continue;
        ++loops;
        std::string body;
        for (const Kernel& inner : loop->body->kernels) body += describe(inner) + "\n";
        CAPTURE(body);
        CHECK(loop->body->kernels.size() <= 3);
    }
    CHECK(loops == 2);
}

}  // namespace
}  // namespace ortrain
