#include "data/batches.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/testing.h"

namespace ortrain {
namespace {

using testing::check_error;

Rows rows_at(Batches& batches, int64_t step) {
    const std::span<const int64_t> rows = batches.at(step);
    return {rows.begin(), rows.end()};
}

TEST_CASE("without a seed rows keep their order, and the last batch is short") {
    Batches batches({4, 5, 7, 8, 9}, 2, std::nullopt);
    CHECK(batches.per_epoch() == 3);
    CHECK(rows_at(batches, 1) == Rows{7, 8});
    CHECK(rows_at(batches, 2) == Rows{9});
    CHECK(rows_at(batches, 3) == Rows{4, 5});
    check_error([] { return Batches({0}, 0, 0); }, {"batch size is 0"});
}

// The orders come from the C++ standard's definitions of seed_seq and mt19937_64, worked in Python.
TEST_CASE("an epoch's order depends on the seed and the epoch alone") {
    Batches whole(all_rows(10), 32, 7);
    CHECK(rows_at(whole, 1) == Rows{7, 6, 9, 8, 0, 2, 3, 4, 1, 5});
    CHECK(rows_at(whole, 0) == Rows{9, 2, 7, 4, 8, 3, 6, 5, 0, 1});

    Batches fours(all_rows(10), 4, 7);
    CHECK(rows_at(fours, 4) == Rows{0, 2, 3, 4});

    Batches other_seed(all_rows(10), 32, 7 + (1UL << 32));
    CHECK(rows_at(other_seed, 0) != rows_at(whole, 0));
}

TEST_CASE("all orders are equally likely") {
    Batches batches(all_rows(3), 3, 0);
    std::map<Rows, int> seen;
    for (int epoch = 0; epoch < 6000; ++epoch) ++seen[rows_at(batches, epoch)];
    CHECK(seen.size() == 6);
    for (const auto& [order, count] : seen) CHECK(std::abs(count - 1000) < 100);  // 3.5 deviations
}

TEST_CASE("buckets go where they save the most padding, and only if that is worth a program") {
    std::vector<int32_t> lengths(100, 7);
    lengths.insert(lengths.end(), 50, 30);
    lengths.insert(lengths.end(), {3, 97, 101});
    CHECK(length_buckets({&lengths, 1}, all_rows(std::ssize(lengths))) ==
          std::vector<Lengths>{{8}, {32}, {101}});
}

TEST_CASE("every batch fits a length that was planned for its size, with little padding") {
    std::vector<int32_t> lengths(2005);
    for (size_t i = 0; i < lengths.size(); ++i)
        lengths[i] = static_cast<int32_t>(5 + 4000 / (10 + i * 37 % 191));
    const Rows rows = all_rows(std::ssize(lengths));
    Batches batches(rows, 8, 1, {&lengths, 1});
    int64_t tokens = 0;
    int64_t padded = 0;
    for (int64_t step = 0; step < 3 * batches.per_epoch(); ++step) {
        const int64_t length = batches.lengths_at(step).front();
        REQUIRE(std::ranges::count(batches.buckets_for(std::ssize(batches.at(step))), Lengths{length}) == 1);
        for (const int64_t row : batches.at(step)) {
            REQUIRE(lengths[row] <= length);
            tokens += lengths[row];
            padded += length;
        }
    }
    CHECK(padded < tokens * 5 / 4);
}

TEST_CASE("a short batch gets the longest rows, but those that are left out are of any length") {
    const std::vector<int32_t> lengths{8, 90, 8, 8, 8};
    Batches kept(all_rows(5), 2, 1, {&lengths, 1});
    Batches fixed(all_rows(5), 2, 1, {&lengths, 1}, Remainder::LeftOut);
    REQUIRE(fixed.per_epoch() == 2);
    std::map<int64_t, int> seen;
    for (int64_t epoch = 0; epoch < 1000; ++epoch) {
        REQUIRE(rows_at(kept, 3 * epoch + 2) == Rows{1});
        for (const int64_t step : {2 * epoch, 2 * epoch + 1}) {
            for (const int64_t row : fixed.at(step)) ++seen[row];
        }
    }
    for (const int64_t row : all_rows(5)) CHECK(std::abs(seen[row] - 800) < 45);  // 3.5 deviations
}

TEST_CASE("a split puts each example on exactly one side") {
    const RowSplit split = split_rows(100, 0.2, 3);
    CHECK(split.validation.size() == 20);
    CHECK(split.validation != split_rows(100, 0.2, 4).validation);
    Rows both;
    std::ranges::merge(split.training, split.validation, std::back_inserter(both));
    CHECK(both == all_rows(100));

    check_error([] { split_rows(10, 0.01, 0); }, {"none of the 10 examples for validation"});
    check_error([] { split_rows(10, 0.99, 0); }, {"for training"});
    check_error([] { split_rows(10, NAN, 0); }, {"nan"});
}

}  // namespace
}  // namespace ortrain
