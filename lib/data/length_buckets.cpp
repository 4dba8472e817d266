#include "data/length_buckets.h"

#include <algorithm>
#include <numeric>

namespace ortrain {
namespace {

constexpr int64_t unit = 4;
constexpr int64_t shortest = 8;  // which the window of a convolution over tokens still fits

/// A smaller bucket to put before another, and the padding that this would save.
struct Split {
    int64_t saving = 0;
    Lengths lengths;

    auto operator<=>(const Split&) const = default;
};

struct LengthBucket {
    Lengths lengths;
    std::span<int64_t> rows;  ///< that fit it, and no bucket before it
    Split best_split;
};

int64_t total_of(const Lengths& lengths) { return std::reduce(lengths.begin(), lengths.end()); }

/// The best split that differs from `lengths` in one of them alone, and is no shorter there than `least`.
Split best_along(size_t which, Lengths lengths, int64_t least, const LengthBucket& bucket,
                 ExampleLengths examples) {
    lengths[which] = bucket.lengths[which];
    std::vector<int64_t> counts(lengths[which] / unit + 1);  // by padded length, in units
    for (const int64_t row : bucket.rows) {
        const int64_t units = divide_up(std::max({int64_t{examples[which][row]}, least, shortest}), unit);
        if (units < std::ssize(counts) && fits_bucket(examples, row, lengths)) ++counts[units];
    }
    Split best;
    int64_t rows = 0;
    for (int64_t units = 0; units < std::ssize(counts); ++units) {
        if (counts[units] == 0) continue;
        rows += counts[units];
        lengths[which] = units * unit;
        best = std::max(best, {rows * (total_of(bucket.lengths) - total_of(lengths)), lengths});
    }
    return best;
}

/// By coordinate ascent, which is exact for one length. It starts from each length in turn.
Split best_split(const LengthBucket& bucket, const Lengths& before, ExampleLengths examples) {
    const size_t count = examples.size();
    Split best;
    for (size_t start = 0; start < count; ++start) {
        Split split{0, bucket.lengths};
        for (size_t which = start, settled = 0; settled < count; which = (which + 1) % count, ++settled) {
            Split next = best_along(which, split.lengths, before[which], bucket, examples);
            if (next.saving <= split.saving) continue;
            split = std::move(next);
            settled = 0;
        }
        best = std::max(best, split);
    }
    return best;
}

}  // namespace

bool fits_bucket(ExampleLengths lengths, int64_t row, const Lengths& bucket) {
    return std::ranges::equal(lengths, bucket,
                              [&](const auto& length, int64_t most) { return length[row] <= most; });
}

std::vector<Lengths> coarse_buckets(std::span<const Lengths> buckets) {
    std::vector<Lengths> chosen;
    for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); ++bucket) {
        if (chosen.empty() || 2 * total_of(*bucket) <= total_of(chosen.front()))
            chosen.insert(chosen.begin(), *bucket);
    }
    return chosen;
}

std::vector<Lengths> length_buckets(ExampleLengths lengths, std::span<const int64_t> rows) {
    if (lengths.empty() || rows.empty()) return {};
    const Lengths none(lengths.size());
    Lengths longest = none;
    int64_t tokens = 0;
    for (size_t which = 0; which < lengths.size(); ++which) {
        for (const int64_t row : rows) {
            longest[which] = std::max<int64_t>(longest[which], lengths[which][row]);
            tokens += lengths[which][row];
        }
    }

    std::vector<int64_t> order(rows.begin(), rows.end());
    std::vector<LengthBucket> buckets{{longest, order}};
    const auto find_split = [&](size_t at) {
        buckets[at].best_split = best_split(buckets[at], at > 0 ? buckets[at - 1].lengths : none, lengths);
    };
    find_split(0);

    // Each bucket is one more program to compile, so it has to earn its place.
    constexpr size_t most_buckets = 12;
    constexpr int64_t least_saving = 100;  // as a part of all tokens
    while (buckets.size() < most_buckets) {
        const auto bucket = std::ranges::max_element(buckets, {}, &LengthBucket::best_split);
        const Split split = bucket->best_split;
        if (split.saving * least_saving <= tokens) break;
        const std::span<int64_t> all = bucket->rows;
        bucket->rows = std::ranges::partition(
            all, [&](int64_t row) { return fits_bucket(lengths, row, split.lengths); });
        const size_t at = bucket - buckets.begin();
        buckets.insert(bucket, {split.lengths, all.first(all.size() - bucket->rows.size())});
        find_split(at);
        find_split(at + 1);
    }

    std::vector<Lengths> chosen;
    for (LengthBucket& bucket : buckets) chosen.push_back(std::move(bucket.lengths));
    return chosen;
}

}  // namespace ortrain
