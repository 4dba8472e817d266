#include <catch2/matchers/catch_matchers_string.hpp>

#include "ops/attention.h"
#include "ops/collective.h"
#include "ops/testing.h"

namespace ortrain {
namespace {

using Catch::Matchers::StartsWith;
using testing::Bench;
using Numbers = std::vector<double>;

/// All that an operator needs, but for a word on its gradient.
struct Silent {
    static constexpr std::string_view name = "Sum";

    static Type infer(Inputs inputs) { return inputs[0].type(); }
    bool operator==(const Silent&) const = default;
};

struct Misdeclared : Silent {
    static Gradients gradient(Value dy) { return {dy}; }
};

struct Forgetful : Silent {
    static Gradients gradient(const Node& /*node*/, Value dy) { return {dy}; }
};

struct TwoResults : Forgetful {
    static std::vector<Type> infer(Inputs inputs) { return {inputs[0].type(), inputs[0].type()}; }
};

/// Every row of the table with that many operands, from floats to floats.
std::vector<ScalarOp> operations_on_floats(int operands) {
    std::vector<ScalarOp> found;
    for (const ScalarOpInfo& each : scalar_ops) {
        const bool is_arithmetic = each.op != ScalarOp::Cast && !is_comparison(each.op);
        if (is_arithmetic && each.arity == operands && is_defined_on(each.op, DType::F64))
            found.push_back(each.op);
    }
    return found;
}

TEST_CASE_METHOD(Bench, "functions of one element have the slopes of finite differences") {
    for (const ScalarOp function : operations_on_floats(1)) {
        CAPTURE(format_as(function));
        const Value x = function == ScalarOp::Acosh ? random({4}, 1.1, 3) : random({4}, 0.1, 0.9);
        check_gradients(pointwise(function, {x}) + x, {x});
    }
    const Value x = random({6}, -3, 3);
    for (const Value y : Values{abs(x), relu(x), softplus(x), clip(x, -1, 1)}) check_gradients(y, {x});
}

TEST_CASE_METHOD(Bench, "functions of two elements broadcast both ways") {
    const Value a = random({2, 1, 3}, 0.2, 2);
    const Value b = random({4, 1}, 0.2, 2);
    for (const ScalarOp function : operations_on_floats(2)) {
        CAPTURE(format_as(function));
        check_gradients(pointwise(function, {a, b}), {a, b});
    }
    check_gradients(where(a < b, a, b * b), {a, b});
}

TEST_CASE_METHOD(Bench, "moving elements moves their gradients back") {
    const Value x = random({3, 4, 2});
    for (const Value y :
         Values{reshape(x, {4, 6}), transpose(x, {2, 0, 1}), expand(slice(x, 1, 1, 1), {2, 3, 5, 2}),
                slice(x, 1, 3, 2, -2), slice(x, 0, 0, 2, 2), concat({x, x * x}, 1),
                pad(x, {1, -1, 0}, {0, 2, -1}, 3), spread(x, 1, 3), slice(x, 1, 0, 1) * slice(x, 1, 1, 3)}) {
        check_gradients(y, {x});
    }
}

TEST_CASE_METHOD(Bench, "reductions and running totals") {
    const Value x = random({3, 2, 4});
    const Value with_zeros = numbers({3, 3}, {2, 0, 3, 0, 0, 5, 2, 3, 4});
    for (const Combine combine : {Combine::Sum, Combine::Product, Combine::Max, Combine::Min}) {
        for (const Axes& axes : {Axes{}, Axes{1}, Axes{0, -1}})
            check_gradients(reduce(combine, x, axes), {x});
    }
    check_gradients(cumulate(Combine::Sum, x, 2), {x});
    check_gradients(reduce(Combine::Product, with_zeros, {1}), {with_zeros});
    check_gradients(cumulate(Combine::Product, with_zeros, 1), {with_zeros});
}

TEST_CASE_METHOD(Bench, "ties share the gradient equally, as in PyTorch's amax and maximum") {
    const Value x = numbers({3}, {2, 2, 1});
    CHECK(gradient_of(reduce_max(x, {0}), x) == Numbers{0.5, 0.5, 0});
    CHECK(gradient_of(reduce_min(-x, {0}), x) == Numbers{-0.5, -0.5, 0});
    CHECK(gradient_of(max(x, 1), x) == Numbers{1, 1, 0.5});
}

TEST_CASE_METHOD(Bench, "matmuls, with batches that broadcast and with vectors") {
    for (const auto& [a_shape, b_shape] : std::vector<std::pair<Extents, Extents>>{{{2, 3}, {3, 4}},
                                                                                   {{2, 2, 3}, {3, 2}},
                                                                                   {{2, 3}, {2, 3, 2}},
                                                                                   {{2, 1, 1, 3}, {3, 3, 2}},
                                                                                   {{3}, {3}}}) {
        const Value a = random(a_shape);
        const Value b = random(b_shape);
        check_gradients(matmul(a, b), {a, b});
    }
}

TEST_CASE_METHOD(Bench, "gathers and scatters, with repeated and negative indices") {
    const Value table = random({2, 4});
    const Value updates = random({2, 3});
    const Value rows = indices({3}, {1, -1, 1});
    check_gradients(gather(table, rows, 1), {table});
    check_gradients(gather_elements(table, indices({2, 2}, {0, 3, 2, 2}), 1), {table});
    for (const Combine combine :
         {Combine::Replace, Combine::Sum, Combine::Product, Combine::Max, Combine::Min}) {
        CAPTURE(static_cast<int>(combine));
        check_gradients(scatter(combine, table, rows, updates, 1), {table, updates});
    }
}

TEST_CASE_METHOD(Bench, "composites have the gradients of their expansions") {
    const Value x = random({2, 3, 4}, -2, 2);
    for (const Value y : Values{softmax(x, 1), log_softmax(x, -1), log_sum_exp(x, {0, 2}),
                                normalize(x, {0, 2}, 1e-3), rms_normalize(x, {2}, 1e-3),
                                cross_entropy(x, indices({2, 4}, {0, 2, -100, 1, 1, 1, 0, 2}), 1)}) {
        check_gradients(y, {x});
    }
}

TEST_CASE_METHOD(Bench, "attention, with shared keys and a trained bias") {
    const Value q = random({2, 3, 2});
    const Value k = random({1, 4, 2});
    const Value v = random({4, 3});
    const Value bias = random({3, 4});
    const Value y = fused_attention(q, k, v, bias, {.scale = 0.7});
    check_equal(y, matmul(softmax(matmul(q, matrix_transpose(k)) * 0.7 + bias, -1), v));
    check_gradients(y, {q, k, v, bias});

    const Gradients whole = gradients(sum_all(y * y), Values{q, k, v});
    const Values spelled =
        expand_unless(whole, [](const Node& node) { return !node.as<op::AttentionGrad>(); });
    for (size_t i = 0; i < whole.size(); ++i) check_equal(spelled[i], whole[i]);
}

TEST_CASE_METHOD(Bench, "a shared weight sums the gradients of its readers") {
    const Value table = random({4, 3});
    const Value hidden = tanh(gather(table, indices({3}, {0, 2, 0}), 0));
    check_gradients(matmul(hidden, matrix_transpose(table)), {table});
}

TEST_CASE_METHOD(Bench, "a gradient can be differentiated again") {
    const Value x = random({2, 3});
    const Value w = random({3, 3});
    const Value slope =
        gradients(sum_all(square(softmax(normalize(matmul(x, w), {1}, 0.1), 1))), Values{x})[0];
    check_gradients(slope, {x, w});
}

TEST_CASE_METHOD(Bench, "what no gradient reaches has none") {
    const Value x = random({2});
    const Value unused = random({2});
    const Gradients found = gradients(sum_all(floor(x) + stop_gradient(x)), Values{x, unused});
    CHECK(!found[0]);
    CHECK(!found[1]);
}

TEST_CASE("an operator that does not say what its gradient is does not compile") {
    STATIC_CHECK(Operator<Forgetful>);
    STATIC_CHECK(!Operator<Silent>);
    STATIC_CHECK(!Operator<Misdeclared>);
    STATIC_CHECK(!Operator<TwoResults>);
}

TEST_CASE_METHOD(Bench, "a missing gradient rule is an error that names the node and the operator") {
    const OriginScope scope(graph, {"/layer"});
    const Value x = random({2, 2});
    const Value other = random({2, 2});
    const Value summed = graph.add(op::Collective{}, {x, scalar(graph, DType::I64, 0)});
    CHECK_THROWS_WITH(gradient_of(summed, x), StartsWith("node '/layer': Collective has no gradient rule"));
    CHECK(gradients(sum_all(summed + other), Values{other})[0]);

    const Value slope = gradients(sum_all(fused_attention(other, other, x, other, {})), Values{x})[0];
    CHECK_THROWS_WITH(gradient_of(slope, x), StartsWith("node '/layer': AttentionGrad has no gradient rule"));
}

TEST_CASE_METHOD(Bench, "a gradient rule that leaves out an input is an error") {
    const Value a = random({2});
    const Value b = random({2});
    const Value y = graph.add(Forgetful{}, {a, b});
    CHECK(gradients(sum_all(y), Values{a})[0]);
    CHECK_THROWS_WITH(gradient_of(y, b), StartsWith("node '': Sum has no gradient rule for its input 1"));
}

TEST_CASE_METHOD(Bench, "a long chain needs no deep recursion", "[long]") {
    const Value x = numbers({1}, {1});
    Value y = x;
    for (int link = 0; link < 50000; ++link) y = -y;
    CHECK(gradient_of(y, x) == Numbers{1});
}

}  // namespace
}  // namespace ortrain
