#pragma once

#include "data/batches.h"
#include "data/dataset.h"

namespace ortrain {

/// How a batch is divided: among the ranks, and then into the parts that each accumulates.
struct Division {
    int rank = 0;
    int ranks = 1;
    int64_t accumulated = 1;

    int64_t parts() const { return ranks * accumulated; }
};

/// The examples that go through the model at once.
struct Part {
    int64_t first = 0;  ///< within the batch
    int64_t examples = 0;
    Lengths lengths;  ///< to which ragged fields are padded; the same for all parts of a batch
    Rows rows;        ///< empty for synthetic data
    std::optional<uint64_t> augmentation;

    bool operator==(const Part&) const = default;
};

/// One rank's parts of a batch. It has none where the batch is too small to go round.
struct DividedBatch {
    int64_t examples = 0;  ///< of the whole batch
    std::vector<Part> parts;
};

/// Decides which examples each step sees.
class BatchSampler {
public:
    /// Synthetic examples have no `data` and no rows. With a seed it shuffles and augments.
    BatchSampler(const Dataset* data, Rows rows, int64_t batch_size, Remainder remainder,
                 const Division& division, std::optional<uint64_t> seed, Padding padding = Padding::Fine);

    /// Batches count from 0 through all epochs.
    DividedBatch at(int64_t batch);

    /// A batch of each shape that at() may give, without rows. The first is the largest.
    std::vector<DividedBatch> shapes() const;

private:
    DividedBatch divide(int64_t examples, const Lengths& lengths) const;

    int64_t batch_size_;
    Division division_;
    std::optional<uint64_t> seed_;
    std::optional<Batches> batches_;
};

}  // namespace ortrain
