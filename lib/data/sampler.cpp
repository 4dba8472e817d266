#include "data/sampler.h"

#include <array>
#include <ranges>

#include "formats/hash.h"

namespace ortrain {
namespace {

/// Where one of nearly equal shares begins. The larger come first.
int64_t start_of(int64_t share, int64_t shares, int64_t count) {
    return share * (count / shares) + std::min(share, count % shares);
}

}  // namespace

BatchSampler::BatchSampler(const Dataset* data, Rows rows, int64_t batch_size, Remainder remainder,
                           const Division& division, std::optional<uint64_t> seed, Padding padding)
    : batch_size_(batch_size), division_(division), seed_(seed) {
    if (data != nullptr)
        batches_.emplace(std::move(rows), batch_size, seed, data->lengths(), remainder, padding);
}

DividedBatch BatchSampler::divide(int64_t examples, const Lengths& lengths) const {
    const int64_t first = start_of(division_.rank, division_.ranks, examples);
    const int64_t mine = start_of(division_.rank + 1, division_.ranks, examples) - first;
    DividedBatch divided{examples};
    for (int64_t part = 0; part < std::min(division_.accumulated, mine); ++part) {
        const int64_t start = start_of(part, division_.accumulated, mine);
        divided.parts.push_back(
            {first + start, start_of(part + 1, division_.accumulated, mine) - start, lengths});
    }
    return divided;
}

DividedBatch BatchSampler::at(int64_t batch) {
    if (!batches_) return divide(batch_size_, {});
    const int64_t epoch = batch / batches_->per_epoch();
    const Lengths lengths = batches_->lengths_at(batch);
    const std::span<const int64_t> rows = batches_->at(batch);
    DividedBatch divided = divide(std::ssize(rows), lengths);
    for (Part& part : divided.parts) {
        part.rows.assign(rows.begin() + part.first, rows.begin() + part.first + part.examples);
        if (seed_) part.augmentation = hash_of(std::array{epoch}, *seed_);
    }
    return divided;
}

std::vector<DividedBatch> BatchSampler::shapes() const {
    if (!batches_) return {divide(batch_size_, {})};
    std::vector<DividedBatch> shapes;
    for (const int64_t size : batches_->sizes()) {
        const std::span<const Lengths> buckets = batches_->buckets_for(size);
        if (buckets.empty()) shapes.push_back(divide(size, {}));
        for (const Lengths& lengths : std::views::reverse(buckets)) shapes.push_back(divide(size, lengths));
    }
    return shapes;
}

}  // namespace ortrain
