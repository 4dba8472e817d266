#include "transform/flash.h"

#include "ops/attention.h"
#include "ops/flash_attention.h"
#include "ops/testing.h"
#include "runtime/testing.h"
#include "transform/align_matmuls.h"
#include "transform/causal_mask.h"
#include "transform/composites.h"

namespace ortrain {
namespace {

constexpr int64_t length = 6;
constexpr double lowest = -3.4e38;

struct Masks : testing::Bench {
    Value real(const Extents& shape) { return cast(random(shape, -1, 1), DType::F32); }
    Value hiding(Value sees, double bias) { return where(sees, scalar(graph, DType::F32, 0), bias); }

    Value is_past = positions(graph, {length, length}, 1) <= positions(graph, {length, length}, 0);

    /// The second example is padded on the left, so its first queries see nothing in a causal model.
    Value is_token = indices({2, 1, 1, length}, {1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1}) > 0;
};

template <class Op>
std::vector<Op> all_behind(Inputs values) {
    std::vector<Op> found;
    for (const Node* node : nodes_behind(values)) {
        if (const Op* op = node->as<Op>()) found.push_back(*op);
    }
    return found;
}

Value flashed(Value y) {
    return use_flash_attention(recognize_composites(Values{y}), DType::BF16,
                               [](Value /*weight*/) { return true; })[0];
}

/// The value, and the gradients of a sum that weighs its elements differently.
std::vector<double> with_gradients(Masks& bench, Value y, Value weights, const Values& wrt) {
    Values values = gradients(sum_all(y * weights), wrt);
    values.push_back(y);
    std::vector<double> numbers;
    for (const Tensor& tensor : evaluate(values, bench.feeds))
        std::ranges::copy(tensor.numbers(), std::back_inserter(numbers));
    return numbers;
}

TEST_CASE("a mask is proved causal through the ways that exporters join it with padding") {
    Masks masks;
    const auto facts = [](Value bias) {
        const MaskFacts found = facts_of_mask(bias, length, length);
        return std::array{found.is_causal, found.is_otherwise_zero, found.may_hide_all};
    };
    const Value causal = masks.hiding(masks.is_past, lowest);
    const Value as_number = cast(masks.is_token, DType::F32);
    CHECK(facts(causal) == std::array{true, true, false});
    CHECK(facts(scalar(masks.graph, DType::F32, 0)) == std::array{false, true, false});
    CHECK(facts(masks.hiding(masks.is_past & masks.is_token, -HUGE_VAL)) == std::array{true, false, true});
    CHECK(facts(min(causal, masks.hiding(masks.is_token, lowest))) == std::array{true, false, false});
    CHECK(facts(causal + (1 - as_number) * lowest) == std::array{true, false, false});

    CHECK_FALSE(facts(masks.hiding(masks.is_past | masks.is_token, lowest))[0]);
    CHECK_FALSE(facts(masks.hiding(masks.is_past, -20))[0]);
    CHECK_FALSE(facts(causal * as_number)[0]);
    CHECK_FALSE(facts(causal + masks.real({length}))[0]);
    CHECK_FALSE(facts(matrix_transpose(masks.hiding(masks.is_past & masks.is_token, lowest)))[0]);
}

TEST_CASE(
    "flash attention has the values and gradients of the formula, with any mask and grouping of heads") {
    Masks masks;
    const std::array biases{masks.hiding(masks.is_past, lowest), masks.hiding(masks.is_token, lowest),
                            masks.hiding(masks.is_past & masks.is_token, -HUGE_VAL)};
    for (const int64_t shared : {4, 2, 1}) {
        for (const Value bias : biases) {
            const Values wrt{masks.real({2, 4, length, 8}), masks.real({2, shared, length, 8}),
                             masks.real({2, shared, length, 8})};
            const auto repeated = [&](Value x) {
                return flatten(expand(unsqueeze(x, {2}), {2, shared, 4 / shared, length, 8}), 1, 3);
            };
            const Value y =
                matmul(softmax(matmul(wrt[0], matrix_transpose(repeated(wrt[1]))) * 0.4 + bias, 3, true),
                       repeated(wrt[2]));
            const Value flash = flashed(y);
            const auto found = all_behind<op::FlashAttention>(Values{flash});
            REQUIRE(found.size() == 1);
            CHECK(found[0].options.is_causal == (bias != biases[1]));
            CHECK(found[0].options.has_bias == (bias != biases[0]));
            const Value weights = masks.real({2, 4, length, 8});
            CHECK(testing::worst_error(with_gradients(masks, flash, weights, wrt),
                                       with_gradients(masks, y, weights, wrt)) < 1e-5);
        }
    }
}

TEST_CASE("a model in fp16 has flash attention, though it takes its softmax in float32") {
    Masks masks;
    const Value x = cast(masks.real({2, length, 8}), DType::F16);
    const Value y = matmul(cast(softmax(cast(matmul(x, matrix_transpose(x)), DType::F32), 2), DType::F16), x);
    CHECK(all_behind<op::FlashAttention>(Values{flashed(y)}).at(0).options.factors == DType::F16);
    CHECK(testing::worst_error(evaluate(flashed(y), masks.feeds).numbers(),
                               evaluate(y, masks.feeds).numbers()) < 0x1p-9);
}

TEST_CASE("a bias that grows with the key's position loses nothing to rounding") {
    Masks masks;
    const Value x = masks.real({2, length, 8});
    const Value slope = 4000 + 0.5 * cast(positions(masks.graph, {length, length}, 1), DType::F32);
    const Value bias = slope + masks.hiding(masks.is_past, lowest);
    const Value y = matmul(softmax(matmul(x, matrix_transpose(x)) + bias, 2), x);
    REQUIRE(all_behind<op::FlashAttention>(Values{flashed(y)}).at(0).options.factors == DType::BF16);
    // The formula itself rounds its scores to 2^-12.
    CHECK(testing::worst_error(evaluate(flashed(y), masks.feeds).numbers(),
                               evaluate(y, masks.feeds).numbers()) < 1e-3);
}

TEST_CASE("a single query is padded, and keeps its values and gradients") {
    Masks masks;
    const Values wrt{masks.real({2, 3, 1, 8}), masks.real({2, 3, length, 8})};
    const Value scores = matmul(wrt[0], matrix_transpose(wrt[1])) + masks.hiding(masks.is_token, lowest);
    const Value y = matmul(softmax(scores, 3), wrt[1]);
    const Value weights = masks.real({2, 3, 1, 8});
    CHECK(all_behind<op::FlashAttention>(Values{flashed(y)}).size() == 1);
    CHECK(testing::worst_error(with_gradients(masks, flashed(y), weights, wrt),
                               with_gradients(masks, y, weights, wrt)) < 1e-5);
}

TEST_CASE(
    "dropout goes into attention unless its mask is read elsewhere, and a trained bias keeps attention "
    "plain") {
    Masks masks;
    const Value x = masks.real({2, length, 8});
    const Value scores = matmul(x, matrix_transpose(x));
    const Value is_kept = random_uniform(masks.graph, scores.shape(), 3) >= 0.25;
    const Value y = matmul(where(is_kept, softmax(scores, 2) * (1 / 0.75), 0), x);
    CHECK(all_behind<op::FlashAttention>(Values{flashed(y)}).at(0).options.dropout == 0.25);
    CHECK(all_behind<op::Softmax>(Values{flashed(y)}).empty());
    CHECK(all_behind<op::FlashAttention>(Values{flashed(y + sum_all(cast(is_kept, DType::F32)))}).empty());

    const Value bias = parameter(masks.graph, "bias", Tensor(DType::F32, {length, length}));
    CHECK(all_behind<op::Attention>(Values{flashed(matmul(softmax(scores + bias, 2), x))}).size() == 1);
}

TEST_CASE("an odd vocabulary is padded once for the three matmuls that have it") {
    Masks bench;
    const Value x = bench.real({2, 65, 128});
    const Value table = bench.real({131, 128});
    const Value logits = matmul(x, matrix_transpose(table));
    Values values = gradients(sum_all(tanh(logits)), Values{x, table});
    const Values aligned = align_matmuls(values);
    CHECK(all_behind<op::Pad>(aligned).size() == 2);  // the table, and the logits' gradient
    for (size_t i = 0; i < values.size(); ++i) {
        CHECK(testing::worst_error(evaluate(aligned[i], bench.feeds, {}).numbers(),
                                   evaluate(values[i], bench.feeds, {}).numbers()) < 1e-4);
    }
}

}  // namespace
}  // namespace ortrain
