#pragma once

#include <functional>

#include "graph/computation.h"
#include "metrics/metric.h"

namespace ortrain {

/// Adds up the loss of some heads, and each metric on the first of the answers that it applies to.
class Scores {
public:
    Scores(std::span<const Head> heads, std::span<const Head> answers);

    /// What an evaluation step has to compute.
    const std::vector<Computation::Output>& outputs() const { return outputs_; }

    /// Whether an Evaluation will have that score.
    bool gives(std::string_view score) const;

    /// The most memory that the metrics take for each example.
    int64_t bytes_per_example() const;

    /// Tells the metrics which data the batches are of. It must outlive this.
    void begin(const Dataset& data);

    /// After such a step on `rows`, which counts so many times. `read` gives an output by its name.
    void add(const std::function<Tensor(const std::string&)>& read, std::span<const int64_t> rows,
             double times = 1);

    /// Adds the other ranks' batches.
    void merge(World& world);

    Evaluation evaluation() const;

private:
    enum Term : uint8_t { Sum, Count, Weight, Terms };

    struct Running {
        const MetricKind* kind = nullptr;
        std::unique_ptr<Metric> metric;
        std::vector<size_t> outputs;
    };

    size_t observe(Value value);

    std::vector<Computation::Output> outputs_;
    std::vector<double> weights_;       ///< of the heads
    std::vector<size_t> term_outputs_;  ///< by head, then by Term
    std::vector<double> terms_;         ///< likewise
    std::vector<Running> metrics_;
    double examples_ = 0;
};

}  // namespace ortrain
