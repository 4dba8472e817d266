#include "data/sampler.h"

#include <random>
#include <set>

#include "base/testing.h"

namespace ortrain {
namespace {

/// Short questions, and long passages whose lengths have nothing to do with theirs.
Dataset questions_and_passages(int64_t examples) {
    Contents contents{"pairs", {{"x", Tensor(DType::F32, {examples})}}};
    contents.lengths.resize(2);
    std::mt19937 random(1);
    for (int64_t row = 0; row < examples; ++row) {
        contents.lengths[0].push_back(static_cast<int32_t>(4 + random() % 8 + random() % 8));
        contents.lengths[1].push_back(static_cast<int32_t>(10 + 6000 / (20 + random() % 200)));
    }
    return Dataset(std::move(contents));
}

TEST_CASE("several ragged lengths take no more programs than one, and leave little padding") {
    const Dataset data = questions_and_passages(4003);
    BatchSampler sampler(&data, all_rows(4003), 8, Remainder::ShortLastBatch, {.accumulated = 2}, 1);
    std::set<std::pair<int64_t, Lengths>> shapes;
    for (const DividedBatch& shape : sampler.shapes())
        shapes.emplace(shape.examples, shape.parts.front().lengths);
    CHECK(shapes.size() <= 12 + 1);

    int64_t tokens = 0;
    int64_t padded = 0;
    for (int64_t step = 0; step < 501; ++step) {
        const DividedBatch batch = sampler.at(step);
        for (const Part& part : batch.parts) {
            REQUIRE(shapes.contains({batch.examples, part.lengths}));
            for (const int64_t row : part.rows) {
                REQUIRE(fits_bucket(data.lengths(), row, part.lengths));
                tokens += data.lengths()[0][row] + data.lengths()[1][row];
                padded += part.lengths[0] + part.lengths[1];
            }
        }
    }
    CHECK(padded < tokens * 5 / 4);
}

TEST_CASE("a bucket is short in each length that its rows are short in") {
    std::vector<std::vector<int32_t>> lengths{std::vector<int32_t>(100, 7), std::vector<int32_t>(100, 30)};
    lengths[0].insert(lengths[0].end(), {50, 9});
    lengths[1].insert(lengths[1].end(), {9, 90});
    // The second bucket saves 58 of 3,858 tokens, which is just worth a program.
    CHECK(length_buckets(lengths, all_rows(102)) == std::vector<Lengths>{{8, 32}, {50, 32}, {50, 90}});
}

TEST_CASE("ranks and parts share a batch without overlap") {
    const Dataset data("rows", {{"x", Tensor(DType::F32, {7})}});
    const auto share = [&](int rank) {
        std::vector<Rows> parts;
        for (const Part& part :
             BatchSampler(&data, all_rows(7), 7, Remainder::LeftOut, {rank, 2, 2}, {}).at(0).parts)
            parts.push_back(part.rows);
        return parts;
    };
    CHECK(share(0) == std::vector<Rows>{{0, 1}, {2, 3}});
    CHECK(share(1) == std::vector<Rows>{{4, 5}, {6}});
}

}  // namespace
}  // namespace ortrain
