#pragma once

#include <map>
#include <memory>

#include "base/tensor.h"
#include "losses/head.h"
#include "metrics/evaluation.h"
#include "program/collectives.h"

namespace ortrain {

class Dataset;

/// What a step computed for one metric.
struct Observation {
    std::vector<Tensor> tensors;
    std::span<const int64_t> rows;  ///< of the batch's examples, in their data
    double times = 1;               ///< that it counts. Below zero, it takes back a batch's fillers
};

/// State that adds up over batches and ranks. A metric is a class in a file of its own, which also has
///
///     static constexpr std::array scores{ScoreKind{...}};
///     static Values observe(const Head&);  // what a step computes for it; none where it does not apply
///
/// and a line in all_metrics(). Most derive from Sums or KeptRows, and add only report().
class Metric {
public:
    static constexpr bool keeps_rows = false;

    virtual ~Metric() = default;

    /// Before the first batch, where the batches come from a data set. It outlives the metric.
    virtual void begin(const Dataset& /*data*/) {}

    virtual void update(const Observation& batch) = 0;

    /// Adds the other ranks' batches.
    virtual void merge(World& world) = 0;

    /// Adds its scores, unless there was nothing to score.
    virtual void report(Evaluation& evaluation) const = 0;
};

/// A metric of so many scalars, each summed.
template <size_t count>
class Sums : public Metric {
public:
    void update(const Observation& batch) final {
        for (size_t i = 0; i < count; ++i) sums[i] += batch.times * batch.tensors[i].number();
    }
    void merge(World& world) final { world.sum(sums); }

protected:
    std::array<double, count> sums{};
};

/// A metric that compares examples with each other. It observes one float32 matrix, with a row for each.
class KeptRows : public Metric {
public:
    static constexpr bool keeps_rows = true;

    void update(const Observation& batch) final;
    void merge(World& world) final;

protected:
    /// In the order of the data.
    Tensor matrix() const;

    /// Those that its rows are of.
    std::vector<int64_t> examples() const;

private:
    int64_t width_ = 0;
    std::map<int64_t, std::vector<float>> rows_;
};

struct MetricKind {
    std::span<const ScoreKind> scores;
    Values (*observe)(const Head&) = nullptr;
    std::unique_ptr<Metric> (*start)(const Head&) = nullptr;
    bool keeps_rows = false;

    template <class M>
    static constexpr MetricKind of() {
        const auto start = [](const Head& head) -> std::unique_ptr<Metric> {
            if constexpr (std::is_default_constructible_v<M>) {
                return std::make_unique<M>();
            } else {
                return std::make_unique<M>(head);
            }
        };
        return {M::scores, M::observe, start, M::keeps_rows};
    }
};

/// In the order in which their scores are shown.
std::span<const MetricKind* const> all_metrics();

}  // namespace ortrain
