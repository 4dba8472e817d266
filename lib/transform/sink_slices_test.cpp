#include "transform/sink_slices.h"

#include "ops/attention.h"
#include "ops/testing.h"

namespace ortrain {
namespace {

using testing::Bench;

/// The elements of all the matmuls behind a value.
int64_t matmul_elements(Value y) {
    int64_t elements = 0;
    for (const Node* node : nodes_behind(Values{y}))
        elements += node->as<op::MatMul>() ? product(node->output().shape()).constant() : 0;
    return elements;
}

TEST_CASE_METHOD(Bench, "a layer of which one token is read computes only its keys in full") {
    const Value x = random({2, 6, 4});
    const auto linear = [&](Value rows) {
        return reshape(matmul(flatten(rows, 0, 2), random({4, 4})), {2, 6, 4}) + random({4});
    };
    const auto heads = [&](Value rows) { return swap_axes(reshape(linear(rows), {2, 6, 2, 2}), 1, 2); };
    const Value keys = heads(x);
    const Value mixed = fused_attention(heads(x), keys, keys, random({6, 6}), {});
    const Value y = linear(normalize(x + reshape(swap_axes(mixed, 1, 2), {2, 6, 4}), {2}, 0.1));
    const Value token = slice(y, 1, 3, 1);
    const Value sunk = sink_slices(Values{token})[0];
    check_equal(sunk, token);
    CHECK(matmul_elements(sunk) == 2 * (6 + 1 + 1) * 4);
}

TEST_CASE_METHOD(Bench, "sinking the slices of random graphs changes nothing") {
    const auto pick = [&](int64_t choices) { return static_cast<int>(generator() % choices); };
    for (int trial = 0; trial < 300; ++trial) {
        Values values{random({4, 4, 4})};
        for (int step = 0; step < 5; ++step) {
            const Value x = values.back();
            const Value earlier = values[pick(std::ssize(values))];
            const Values choices{x * earlier,
                                 swap_axes(x, pick(3), pick(3)),
                                 softmax(x, pick(3)),
                                 matmul(x, earlier),
                                 x + reduce_sum(earlier, {pick(3)}),
                                 reshape(tanh(swap_axes(reshape(x, {2, 8, 4}), 0, pick(3))), x.shape())};
            values.push_back(choices[pick(std::ssize(choices))]);
        }
        const Value part = slice(slice(values.back(), pick(3), pick(2), 1 + pick(3)), pick(3), 0, 1);
        check_equal(sink_slices(Values{part})[0], part);
    }
}

}  // namespace
}  // namespace ortrain
