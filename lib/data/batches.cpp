#include "data/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"

namespace ortrain {
namespace {

// The standard fixes every bit of seed_seq and mt19937_64, but leaves std::shuffle and the distributions
// to each library. Against 2^64, the bias of the remainder is nothing.
void shuffle(Rows& rows, uint64_t seed, int64_t round) {
    std::seed_seq words{seed, seed >> 32, static_cast<uint64_t>(round), static_cast<uint64_t>(round) >> 32};
    std::mt19937_64 random(words);
    for (size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[random() % left]);
}

}  // namespace

Rows all_rows(int64_t examples) {
    Rows rows(examples);
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
}

RowSplit split_rows(int64_t examples, double fraction, uint64_t seed) {
    const double count = std::round(fraction * static_cast<double>(examples));
    const bool both_sides = count >= 1 && count < static_cast<double>(examples);
    if (!both_sides) {
        throw bad_input(
            "a validation split of {} leaves none of the {} examples for {}; choose a {} fraction", fraction,
            examples, count < 1 ? "validation" : "training", count < 1 ? "larger" : "smaller");
    }
    Rows rows = all_rows(examples);
    shuffle(rows, seed, -1);  // a round that no epoch has
    const auto boundary = rows.begin() + static_cast<int64_t>(count);
    std::sort(rows.begin(), boundary);
    std::sort(boundary, rows.end());
    return {.training = {boundary, rows.end()}, .validation = {rows.begin(), boundary}};
}

Batches::Batches(Rows rows, int64_t batch_size, std::optional<uint64_t> seed, ExampleLengths lengths,
                 Remainder remainder, Padding padding)
    : rows_(std::move(rows)),
      batch_size_(batch_size),
      seed_(seed),
      buckets_(length_buckets(lengths, rows_)),
      padded_to_(padding == Padding::Coarse ? coarse_buckets(buckets_) : buckets_) {
    ensure(!rows_.empty(), "batches need rows");
    if (batch_size < 1) throw bad_input("the batch size is {}; make it 1 or more", batch_size);
    used_ = std::ssize(rows_) - (remainder == Remainder::LeftOut ? std::ssize(rows_) % batch_size : 0);
    if (lengths.empty()) return;
    bucket_of_.resize(lengths.front().size());
    for (const int64_t row : rows_) {
        const auto is_too_short = [&](const Lengths& bucket) { return !fits_bucket(lengths, row, bucket); };
        bucket_of_[row] = std::ranges::partition_point(buckets_, is_too_short) - buckets_.begin();
    }
}

int64_t Batches::per_epoch() const { return divide_up(used_, batch_size_); }

Extents Batches::sizes() const {
    const int64_t rest = used_ % batch_size_;
    if (rest == 0) return {batch_size_};
    return used_ < batch_size_ ? Extents{rest} : Extents{batch_size_, rest};
}

std::span<const int64_t> Batches::at(int64_t step) {
    ensure(step >= 0, "steps count from 0");
    ensure(used_ > 0, "the rows fill a batch, or may be a short one");
    if (const int64_t epoch = step / per_epoch(); epoch != epoch_) {
        order_ = rows_;
        if (seed_) shuffle(order_, *seed_, epoch);
        epoch_ = epoch;
        if (!buckets_.empty()) group_by_length();
    }
    const int64_t start = step % per_epoch() * batch_size_;
    return std::span(order_).subspan(start, std::min(batch_size_, used_ - start));
}

Lengths Batches::lengths_at(int64_t step) {
    if (buckets_.empty()) return {};
    const std::span<const int64_t> rows = at(step);
    const int64_t longest = std::ranges::max(rows, {}, [&](int64_t row) { return bucket_of_[row]; });
    return *std::ranges::lower_bound(buckets_for(std::ssize(rows)), buckets_[bucket_of_[longest]]);
}

std::span<const Lengths> Batches::buckets_for(int64_t size) const {
    return size < batch_size_ && !buckets_.empty() ? std::span(padded_to_).last(1) : padded_to_;
}

void Batches::group_by_length() {
    constexpr int64_t window = 50;  // batches
    const int64_t full = used_ / batch_size_;
    const auto batch = [&](int64_t number) { return order_.begin() + number * batch_size_; };
    for (int64_t first = 0; first < full; first += window) {
        const auto end = first + window < full ? batch(first + window) : order_.begin() + used_;
        std::ranges::stable_sort(batch(first), end, {}, [&](int64_t row) { return bucket_of_[row]; });
    }
    if (!seed_) return;

    Rows turns = all_rows(full);
    shuffle(turns, *seed_, -2 - epoch_);  // rounds that neither an epoch nor the split has
    Rows mixed = order_;
    for (int64_t turn = 0; turn < full; ++turn)
        std::copy_n(batch(turns[turn]), batch_size_, mixed.begin() + turn * batch_size_);
    order_ = std::move(mixed);
}

}  // namespace ortrain
