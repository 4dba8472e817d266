#pragma once

#include <cmath>
#include <cstring>

#include "kernels/reference/host.h"
#include "ops/pointwise.h"
#include "ops/sources.h"
#include "program/lower.h"
#include "runtime/evaluate.h"
#include "runtime/executor.h"

namespace ortrain::testing {

/// The reference, with the programs of a GPU.
class ReferenceGpu final : public HostProvider {
public:
    std::string_view name() const override { return "reference"; }
    bool is_gpu() const override { return true; }
    std::unique_ptr<PreparedKernel> prepare(const Kernel& kernel) override {
        return reference_->prepare(kernel);
    }

private:
    std::shared_ptr<Provider> reference_ = open_provider({"reference"});
};

inline int count_row_maps(const Program& program) {
    return static_cast<int>(std::ranges::count_if(program.kernels, [](const Kernel& kernel) {
        const auto* map = std::get_if<kernel::Map>(&kernel.kind);
        return map && map->has_row_totals();
    }));
}

/// The outputs and the state after two runs, in an arena that starts full of NaN.
inline std::vector<double> run_twice(const Executable& executable, const Computation& computation,
                                     const Feeds& feeds = {}) {
    Arena arena(*executable.provider(), executable.plan().arena_bytes, executable.plan().alignment);
    std::memset(arena.memory().data(), 0xFF, arena.memory().size());
    Executor executor(executable, arena);
    executor.initialize_state(computation.state);
    for (int64_t run = 0; run < 2; ++run) {
        for (const Value input : computation.inputs)
            executor.write(label_of(input), feeds.at(label_of(input)));
        if (executor.has_input(random_key_port))
            executor.write(random_key_port, Tensor::of<int64_t>({2}, {5, run}));
        executor.run();
    }
    std::vector<double> numbers;
    const auto append = [&](const Tensor& tensor) {
        std::ranges::copy(tensor.numbers(), std::back_inserter(numbers));
    };
    for (const auto& output : computation.outputs) append(executor.read_output(output.name));
    for (const Value state : computation.state) append(executor.read_state(label_of(state)));
    return numbers;
}

/// A trainer's whole life, in which three steps halve a weight.
inline double halved_thrice(const std::shared_ptr<Provider>& provider, double start) {
    Graph graph;
    const Value weight = parameter(graph, "weight", Tensor::scalar(DType::F32, start));
    const Computation step{.state = {weight}, .updates = {{weight, weight * 0.5}}};
    const Executable executable(step, provider);
    Arena arena(*provider, executable.plan().arena_bytes, executable.plan().alignment);
    Executor executor(executable, arena);
    executor.initialize_state(step.state);
    for (int run = 0; run < 3; ++run) executor.run();
    return executor.read_state("weight").number();
}

/// Relative for large numbers, and infinite for NaN.
inline double worst_error(const std::vector<double>& got, const std::vector<double>& wanted) {
    double worst = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
        const double error = std::abs(got.at(i) - wanted[i]) / (1 + std::abs(wanted[i]));
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
    }
    return worst;
}

}  // namespace ortrain::testing
