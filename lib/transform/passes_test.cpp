#include "ops/attention.h"
#include "ops/testing.h"
#include "transform/composites.h"
#include "transform/fold.h"

namespace ortrain {
namespace {

using testing::Bench;

template <class Op>
int64_t count_behind(Value value) {
    return std::ranges::count_if(nodes_behind(Values{value}),
                                 [](const Node* node) { return node->as<Op>(); });
}

Value recognized(Value value) { return recognize_composites(Values{value})[0]; }

TEST_CASE_METHOD(Bench, "folding computes what depends on constants alone") {
    const Value angles = sin(cast(iota(graph, 5), DType::F64));
    const Value y = random({5}) * angles;
    const Value folded = fold_constants(Values{y})[0];
    CHECK(made_by<op::Constant>(folded.node().input(1)));
    check_equal(folded, y);
}

TEST_CASE_METHOD(Bench, "folding consumes no parameter, and makes nothing large of something small") {
    const Value weight = exp(parameter(graph, "weight", Tensor(DType::F32, {2})));
    const Value mask = unsqueeze(iota(graph, 4096), {0}) <= unsqueeze(iota(graph, 4096), {1});
    const Value unpacked = cast(constant(graph, Tensor(DType::I8, {1 << 20})), DType::F32);
    CHECK(fold_constants(Values{weight})[0] == weight);
    CHECK(is_pointwise(fold_constants(Values{mask})[0], ScalarOp::LessOrEqual));
    CHECK(fold_constants(Values{unpacked})[0] == unpacked);
}

TEST_CASE_METHOD(Bench, "norms that are spelled out are recognised") {
    const Value x = random({3, 5});
    const Value deviation = x - reduce_mean(x, {1});
    const Value layer = deviation / sqrt(reduce_mean(pow(deviation, 2), {1}) + 1e-5);
    const Value rms = x * (1 / sqrt(reduce_mean(pow(x, 2), {1}) + 1e-6));
    const Value across = deviation / sqrt(reduce_mean(pow(deviation, 2), {0}) + 1e-5);
    CHECK(recognized(layer) == normalize(x, {1}, 1e-5));
    CHECK(recognized(rms) == rms_normalize(x, {1}, 1e-6));
    CHECK(recognized(across) == rms_normalize(deviation, {0}, 1e-5));

    const Value other = x / sqrt(reduce_sum(x * x, {1}) / 4 + 1e-5);
    CHECK(recognized(other) == other);
}

TEST_CASE_METHOD(Bench, "a group norm keeps its channels apart from its pixels") {
    const Value x = random({2, 6, 3, 2});
    const auto exported = [&](const Shape& flat) {
        return reshape(normalize(reshape(x, flat), {2}, 1e-5) * 2 + 3, x.shape());
    };
    const Value grouped = normalize(reshape(x, {2, 2, 3, 3, 2}), {2, 3, 4}, 1e-5);
    CHECK(recognized(exported({2, 2, 18})) == reshape(grouped, x.shape()) * 2 + 3);
    for (const Shape& across : {Shape{2, 4, 9}, Shape{4, 2, 9}})
        CHECK(recognized(exported(across)) == exported(across));
}

TEST_CASE_METHOD(Bench, "a softmax that is spelled out is recognised") {
    const Value x = random({3, 5});
    const auto shares = [](Value powers, const Axes& axes) { return powers / reduce_sum(powers, axes); };
    CHECK(recognized(shares(exp(x), {1})) == softmax(x, 1));
    CHECK(recognized(shares(exp(x - reduce_max(x, {0})), {0})) == softmax(x, 0));

    const Value across = shares(exp(x - reduce_max(x, {0})), {1});
    check_equal(recognized(across), across);
    CHECK(count_behind<op::Softmax>(recognized(shares(exp(x), {0, 1}))) == 0);
    CHECK(count_behind<op::Softmax>(recognized(exp(x) / reduce_sum(x, {1}))) == 0);
}

TEST_CASE_METHOD(Bench, "the logarithm of a probability that underflows is finite, and so is its gradient") {
    const Value x = numbers({3}, {-1000, 0, 1000});
    const Value of_sigmoid = recognized(log(sigmoid(x)));
    check_equal(of_sigmoid, numbers({3}, {-1000, std::log(0.5), 0}));
    CHECK(gradient_of(of_sigmoid, x) == std::vector{1.0, 0.5, 0.0});
    check_equal(recognized(log(1 - sigmoid(x))), numbers({3}, {0, std::log(0.5), -1000}));
    check_equal(recognized(log(softmax(x, 0))), numbers({3}, {-2000, -1000, 0}));
}

TEST_CASE_METHOD(Bench, "attention is recognised however its scale and mask are spelled") {
    const Value q = random({2, 2, 3, 4});
    const Value k = random({2, 2, 5, 4});
    const Value v = random({2, 2, 5, 2});
    const Value bias = random({2, 1, 1, 5});
    const Value hidden = numbers({5}, {0, 1, 0, 0, 1}) > 0;
    const Value root = sqrt(scalar(graph, DType::F64, 0.5));
    const Value merged = reshape(matrix_transpose(reshape(k, {4, 5, 4})), {2, 2, 4, 5});
    const Value dots = matmul(q, matrix_transpose(k));
    for (const Value scores : {dots, dots / 2 + bias, bias + matmul(q * root, merged * root),
                               where(hidden, -HUGE_VAL, 0.5 * dots + bias)}) {
        const Value y = matmul(softmax(scores, -1), v);
        const Value found = recognized(y);
        REQUIRE(made_by<op::Attention>(found));
        CHECK(found.node().input(1) == k);
        check_equal(found, y);
    }
    CHECK(count_behind<op::Attention>(recognized(matmul(softmax(dots, -2), v))) == 0);
    CHECK(count_behind<op::Attention>(recognized(matmul(softmax(2 / dots, -1), v))) == 0);
}

TEST_CASE_METHOD(Bench, "keys and values that a group of heads shares are not copied") {
    const auto repeated = [&](Value x) {
        return reshape(expand(unsqueeze(x, {2}), {2, 2, 3, 5, 4}), {2, 6, 5, 4});
    };
    const Value q = random({2, 6, 3, 4});
    const Value k = random({2, 2, 5, 4});
    const Value merged = reshape(matrix_transpose(reshape(repeated(k), {12, 5, 4})), {2, 6, 4, 5});
    for (const Value keys : {matrix_transpose(repeated(k)), merged}) {
        for (const Value bias : {random({5}), random({2, 1, 3, 5}), random({6, 1, 5})}) {
            const Value y = matmul(softmax(matmul(q, keys) + bias, -1), repeated(tanh(k)));
            const Value found = recognized(y);
            REQUIRE(made_by<op::Attention>(found.node().input()));
            CHECK(made_by<op::Expand>(found.node().input().node().input(1)));
            check_equal(found, y);
            check_gradients(found, {k});
        }
    }
}

TEST_CASE_METHOD(Bench, "a fully masked row gives zero gradients, never NaN") {
    const Value x = random({2, 2});
    const Value weights = softmax(matmul(x, x) + numbers({2, 1}, {-HUGE_VAL, 0}), -1);
    const Value guarded = where(is_nan(weights), 0, weights);
    for (const Value y : {guarded, matmul(guarded, x)}) {
        const Value masked_row = slice(recognized(y), 0, 0, 1);
        CHECK(gradient_of(masked_row, x) == std::vector<double>(4));
    }
}

}  // namespace
}  // namespace ortrain
