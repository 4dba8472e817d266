#pragma once

#include "inputs/examples.h"
#include "runtime/executor.h"

namespace ortrain {

/// About a tenth of a second on two cores.
constexpr double affordable_flops = 1e10;

/// The place among the examples' fields of the model's input, where it has just one beside any labels.
std::optional<size_t> lone_input_of(const Examples& examples);

/// Runs a model forwards before the run is built, on a few examples at a time, to learn how it wants its
/// one input. It works on the CPU whatever the run's provider, and takes less memory than the run's own
/// steps. The examples must outlive it.
class Probe {
public:
    /// Builds the values to compute, for inputs of the options' shapes.
    using Question = std::function<Values(Graph&, const ObjectiveOptions&)>;

    Probe(const Examples& examples, int threads, const Question& question);

    const Field& input() const { return examples_.fields[*lone_input_of(examples_)]; }

    /// Of the convolutions and matmuls of one run.
    double flops() const;
    const Values& values() const { return values_; }

    /// At most so many of the examples, at random but the same each time, in whole batches. They are few
    /// enough that running each so many `times` is affordable.
    std::vector<Rows> sample(int64_t most, int64_t times) const;
    int64_t batch_size() const { return batch_size_; }

    /// A batch, such as run() takes.
    Tensor gather(const Field& field, const Rows& rows) const;
    Tensor filled(double number) const;

    /// The other inputs, such as labels, are those of `rows`, or zeros. The first run compiles.
    std::vector<Tensor> run(const Tensor& batch, const Rows& rows = {});

private:
    Tensor batch_for(const Field& field) const;
    void compile();

    const Examples& examples_;
    int threads_;
    int64_t batch_size_;
    Graph graph_;
    Values values_;
    Computation computation_;
    std::optional<Executable> executable_;
    std::optional<Arena> arena_;
    std::optional<Executor> executor_;
};

/// The model's values of these names, as in inference.
Values values_named(Graph& graph, const ModelSetup& setup, const ObjectiveOptions& options, Names names);

}  // namespace ortrain
