#include "runtime/compile.h"

#include "memory/validate.h"
#include "ops/attention.h"
#include "ops/testing.h"
#include "program/chunk.h"
#include "runtime/budget.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

using testing::run_twice;
using testing::worst_error;

/// A network of random layers over a batch of token sequences, with its step of gradient descent.
class RandomNetwork {
public:
    static constexpr int64_t batch = 8;

    explicit RandomNetwork(uint64_t seed) {
        bench.generator.seed(seed);
        const Value ids = integers({batch, length}, 40);
        Value x = gather(weight({40, width}), ids, 0);
        for (int layer = 0; layer < 6; ++layer) x = pick(3) == 0 ? x + grow(x) : grow(x);

        // Like padding, the later half of each sequence counts for nothing.
        const Value labels =
            where(positions(bench.graph, ids.shape(), 1) < length / 2.0, integers({batch, length}, 24), -1);
        const Value loss = mean_all(cross_entropy(linear(x, 24), labels, 2));
        step.outputs = {{"loss", loss}};
        const Gradients found = gradients(loss, weights_);
        for (size_t i = 0; i < found.size(); ++i)
            step.updates.push_back({weights_[i], weights_[i] - 0.5 * found[i]});
    }

    std::vector<double> results_of(Program program) const {
        return run_twice(Executable(std::move(program), provider), step, bench.feeds);
    }

    testing::Bench bench;
    Computation step;
    std::shared_ptr<Provider> provider = open_provider({"cpu", 1});

private:
    static constexpr int64_t length = 64;
    static constexpr int64_t width = 16;

    int64_t pick(int64_t choices) { return static_cast<int64_t>(bench.generator() % choices); }

    Value integers(const Extents& shape, int64_t limit) {
        std::vector<int64_t> elements(element_count(shape));
        for (int64_t& element : elements) element = pick(limit);
        return step.inputs.emplace_back(bench.indices(shape, elements));
    }

    Value weight(const Extents& shape) {
        const std::string label = label_of(bench.random(shape, -0.4, 0.4));
        return weights_.emplace_back(
            step.state.emplace_back(parameter(bench.graph, label, bench.feeds.at(label).cast(DType::F32))));
    }

    Value linear(Value x, int64_t outputs) {
        return matmul(x, weight({x.dim(-1).constant(), outputs})) + weight({outputs});
    }

    Value batch_norm(Value x) {
        const Value running = step.state.emplace_back(
            state(bench.graph, fmt::format("mean{}", step.state.size()), {DType::F32, {1, 1, width}}));
        step.updates.push_back({running, 0.5 * running + moments(x, {0, 1}).mean});
        return normalize(x, {0, 1}, 0.1) * weight({width});
    }

    Value grow(Value x) {
        const Window window{{3}, {1}, {1}, {1}, {1}};
        switch (pick(8)) {
            case 0: return linear(tanh(linear(x, 4 * width)), width);
            case 1: return normalize(x, {2}, 0.1) * weight({width}) + weight({width});
            case 2: return batch_norm(x);
            case 3:
                return where(random_uniform(bench.graph, x.shape(), pick(1000)) < 0.8, linear(x, width), 0);
            case 4:
                return fused_attention(linear(x, width), linear(x, width), x,
                                       scalar(bench.graph, DType::F32, 0), {.scale = 0.3});
            case 5:
                return swap_axes(
                    average_pool(conv(swap_axes(x, 1, 2), weight({width, width, 3}), window, 1), window), 1,
                    2);
            case 6: return concat({slice(x, 2, 4, 12), linear(x, 4)}, 2);
            default: return x * sigmoid(linear(x, width)) - reduce_mean(x, {pick(2) == 0 ? 0 : 1});
        }
    }

    Values weights_;
};

int64_t arena_of(const Program& program, const RandomNetwork& network) {
    return Executable(program, network.provider).plan().arena_bytes;
}

TEST_CASE("no way to save memory changes the result of a step", "[long]") {
    int smaller_by_recomputing = 0;
    int smaller_by_micro_batches = 0;
    int chunked = 0;
    for (uint64_t seed = 0; seed < 40; ++seed) {
        CAPTURE(seed);
        const RandomNetwork network(seed);
        const Program draft = draft_program(network.step, *network.provider);
        const auto wanted = network.results_of(lower(network.step));
        const auto checked = [&](const Program& start, const Economy& economy) {
            CAPTURE(economy.micro_batches, economy.recomputed_bytes);
            const Program program = finish_program(start, *network.provider, economy).program;
            REQUIRE(worst_error(network.results_of(program), wanted) < 1e-5);
            return arena_of(program, network);
        };
        const int64_t plain = checked(draft, {});
        smaller_by_recomputing += checked(draft, {1, 1 << 30}) < plain ? 1 : 0;
        smaller_by_micro_batches += checked(draft, {4}) < plain ? 1 : 0;
        checked(draft, {RandomNetwork::batch, 1 << 30});

        Program in_pieces = draft;
        chunk_large_tensors(in_pieces, 4 << 10);
        chunked += in_pieces.kernels.size() > draft.kernels.size() ? 1 : 0;
        checked(in_pieces, {});
    }
    CHECK(smaller_by_recomputing > 20);
    CHECK(smaller_by_micro_batches > 20);
    CHECK(chunked > 20);
}

TEST_CASE("fp16 and bf16 take less memory, and come close to float32") {
    for (uint64_t seed = 0; seed < 10; ++seed) {
        CAPTURE(seed);
        const RandomNetwork network(seed);
        const auto finished = [&](DType dtype) {
            return finish_program(draft_program(network.step, *network.provider, dtype), *network.provider)
                .program;
        };
        const auto temporary_bytes = [&](DType dtype) {
            int64_t bytes = 0;
            for (const Buffer& buffer : draft_program(network.step, *network.provider, dtype).buffers)
                bytes += buffer.bytes;
            return bytes;
        };
        const auto wanted = network.results_of(finished(DType::F32));
        CHECK(worst_error(network.results_of(finished(DType::BF16)), wanted) < 0x1p-8);
        CHECK(worst_error(network.results_of(finished(DType::F16)), wanted) < 0x1p-10);
        CHECK(temporary_bytes(DType::BF16) < temporary_bytes(DType::F32));
    }
}

TEST_CASE("a GPU's programs give the same results, with a norm or a loss in one Map and factors of one type",
          "[long]") {
    for (uint64_t seed = 0; seed < 6; ++seed) {
        CAPTURE(seed);
        RandomNetwork network(seed);
        const auto wanted = network.results_of(lower(network.step));
        network.provider = std::make_shared<testing::ReferenceGpu>();
        const auto finished = [&](DType dtype, const Economy& economy) {
            return finish_program(draft_program(network.step, *network.provider, dtype), *network.provider,
                                  economy)
                .program;
        };
        const Program frugal = finished(DType::F32, {2, 1 << 30});
        CHECK(testing::count_row_maps(frugal) > 0);
        CHECK(worst_error(network.results_of(frugal), wanted) < 1e-5);

        const Program mixed = finished(DType::BF16, {});
        CHECK(worst_error(network.results_of(mixed), wanted) < 0x1p-8);
        for (const Kernel& kernel : mixed.kernels) {
            if (std::holds_alternative<kernel::MatMul>(kernel.kind))
                CHECK(kernel.inputs[0].dtype == kernel.inputs[1].dtype);
        }
    }
}

TEST_CASE("the smallest plan that a missed budget leads to is met when it is the budget", "[long]") {
    for (uint64_t seed = 0; seed < 5; ++seed) {
        const RandomNetwork network(seed);
        const auto arena_within = [&](int64_t budget) {
            const Excess excess = [=](const Executable& step) { return step.plan().arena_bytes - budget; };
            return fit_to_budget(draft_program(network.step, *network.provider), RandomNetwork::batch,
                                 network.provider, 256, excess)
                .executable->plan()
                .arena_bytes;
        };
        const int64_t smallest = arena_within(0);
        CHECK(arena_within(smallest) == smallest);
        CHECK(arena_within(1 << 30) > smallest);
    }
}

TEST_CASE("any number of kernels get their inputs back to back, and the same result") {
    int grouped = 0;
    for (uint64_t seed = 0; seed < 20; ++seed) {
        CAPTURE(seed);
        RandomNetwork network(seed);
        const Program plain = lower(network.step);
        Program program = plain;
        for (Kernel& kernel : program.kernels) {
            if (kernel.inputs.size() < 2) continue;
            std::vector<int>& group =
                kernel.groups.emplace_back(row_major_order(static_cast<int>(kernel.inputs.size())));
            std::ranges::shuffle(group, network.bench.generator);
        }
        REQUIRE(network.results_of(program) == network.results_of(plain));

        const Executable executable(program, network.provider);
        for (const Kernel& kernel : executable.program().kernels) {
            for (size_t i = 1; !kernel.groups.empty() && i < kernel.groups[0].size(); ++i, ++grouped) {
                const auto block = [&](size_t k) {
                    return executable.plan()
                        .blocks[executable.plan().block_of_buffer[kernel.inputs[kernel.groups[0][k]].buffer]];
                };
                REQUIRE(block(i).offset ==
                        align_up(block(i - 1).offset + block(i - 1).size, default_alignment));
            }
        }
    }
    CHECK(grouped > 1000);
}

TEST_CASE("the validator refuses a group that is apart") {
    Graph graph;
    const Value a = input(graph, "a", {DType::F32, {100}});
    const Value b = input(graph, "b", {DType::F32, {100}});
    Program program = lower({.inputs = {a, b}, .outputs = {{"sum", a + b}}});
    const std::vector<KernelNeeds> needs(program.kernels.size());
    program.kernels[0].groups = {{0, 1}};
    const Plan plan = plan_memory(program, needs, default_alignment);
    CHECK_NOTHROW(validate_plan(program, needs, plan));
    program.kernels[0].groups = {{1, 0}};
    CHECK_THROWS(validate_plan(program, needs, plan));
}

}  // namespace
}  // namespace ortrain
