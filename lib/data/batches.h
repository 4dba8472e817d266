#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/length_buckets.h"

namespace ortrain {

/// Examples of a data set, by their position in it.
using Rows = std::vector<int64_t>;

Rows all_rows(int64_t examples);

struct RowSplit {
    Rows training;
    Rows validation;
};

/// Sets a random `fraction` of the examples aside. Leaving either side empty is an Error.
RowSplit split_rows(int64_t examples, double fraction, uint64_t seed);

/// What becomes of the rows that fill no whole batch.
enum class Remainder : uint8_t { ShortLastBatch, LeftOut };

/// To which of the buckets batches are padded. Coarse ones are at least twice as long as the one before, for
/// programs that padding costs little. The batches are the same either way.
enum class Padding : uint8_t { Fine, Coarse };

/// Divides rows into batches, epoch after epoch.
class Batches {
public:
    /// With a seed, each epoch has an order of its own, which depends on the seed and the epoch alone and is
    /// the same on every platform. With none, the rows keep their order.
    ///
    /// With lengths, rows of one bucket go together, seed or none, so that little is padding. A short batch
    /// gets long rows and the last bucket, so it takes one program. Rows are left out whatever their length.
    Batches(Rows rows, int64_t batch_size, std::optional<uint64_t> seed, ExampleLengths lengths = {},
            Remainder remainder = Remainder::ShortLastBatch, Padding padding = Padding::Fine);

    int64_t per_epoch() const;

    /// Of the full batches, then of the short last one if there is one.
    Extents sizes() const;

    /// The rows of any batch, counted from 0 through all epochs. They last until the next call.
    std::span<const int64_t> at(int64_t step);

    /// The bucket of that batch, which is empty if there are none.
    Lengths lengths_at(int64_t step);

    /// Those that a batch of this size can have, rising.
    std::span<const Lengths> buckets_for(int64_t size) const;

private:
    void group_by_length();

    Rows rows_;
    int64_t batch_size_;
    int64_t used_ = 0;  ///< rows in each epoch
    std::optional<uint64_t> seed_;
    std::vector<Lengths> buckets_;
    std::vector<Lengths> padded_to_;  ///< some of those, and always the last
    std::vector<uint8_t> bucket_of_;  ///< by row
    Rows order_;
    int64_t epoch_ = -1;  ///< the one that order_ belongs to
};

}  // namespace ortrain
