#include "transform/pattern.h"

#include "ops/testing.h"

namespace ortrain {
namespace {

using pattern::Any;
using pattern::AnyAxes;
using pattern::Number;
using testing::Bench;

TEST_CASE_METHOD(Bench, "a variable stands for one value throughout, and a failed match binds nothing") {
    const Value a = random({2, 3});
    const Value b = random({2, 3});
    Any x;
    CHECK(!match(a * exp(b), x * exp(x)));
    REQUIRE(match(b * exp(b), x * exp(x)));
    CHECK(*x == b);
    CHECK(!match(sqrt(a), sqrt(x)));
}

TEST_CASE_METHOD(Bench, "a number is on either side of a sum or a product, and broadcasts nothing") {
    const Value a = random({3});
    Any x;
    Number number;
    CHECK(!match(2 / a, x / number));
    CHECK(!match(a * full(graph, {DType::F64, {4, 3}}, 2), x * number));
    REQUIRE(match(2 * a, x * number));
    CHECK(*x == a);
    CHECK(*number == 2);
    CHECK(match(a + 2, x + number));
    CHECK(!match(a + 3, x + number));
}

TEST_CASE_METHOD(Bench, "a mean is a sum over the count of its terms, even if that is symbolic") {
    const Value a = input(graph, "a", {DType::F32, {Dim::symbol("n"), 3}});
    Any x;
    AnyAxes axes;
    CHECK(!match(reduce_sum(a, {1}) / 4, reduce_mean(x, axes)));
    REQUIRE(match(reduce_mean(a, {0}), reduce_mean(x, axes)));
    CHECK(*axes == Axes{0});
    CHECK(!match(reduce_mean(a, {1}), reduce_mean(x, axes)));
}

TEST_CASE_METHOD(Bench, "only a swap of the last two axes is a matrix's transpose") {
    const Value a = random({2, 3, 4});
    Any x;
    CHECK(!match(transpose(a, {1, 0, 2}), matrix_transpose(x)));
    CHECK(match(transpose(a, {0, 2, 1}), matrix_transpose(x)));
}

}  // namespace
}  // namespace ortrain
