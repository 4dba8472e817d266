#include "transform/tokens/packing.h"

#include <catch2/generators/catch_generators.hpp>

#include "base/joined.h"
#include "ops/testing.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

using Texts = std::vector<std::vector<int64_t>>;  // 0 is padding

constexpr int64_t words = 11;
constexpr int64_t heads = 2;
constexpr int64_t width = 8;

enum class Sight : uint8_t { All, Causal, Window };

/// As exporters lay attention out: [examples, heads, length, d], with the first two merged, or from a
/// time-major hidden state.
enum class Style : uint8_t { Split, Merged, TimeMajor };

/// A float32 transformer of two layers.
struct Transformer : testing::Bench {
    Values weights;
    Value ids;
    Value is_real;
    int64_t examples = 0;
    int64_t length = 0;

    void read(const Texts& texts) {
        examples = std::ssize(texts);
        length = std::ssize(texts.front());
        std::vector<int64_t> flat;
        for (const auto& text : texts) flat = joined(flat, text);
        ids = indices({examples, length}, flat);
        is_real = ids > 0;
    }

    Value weight(Extents shape) {
        Tensor numbers(DType::F32, std::move(shape));
        for (float& number : numbers.elements<float>())
            number = std::uniform_real_distribution<float>(-0.6, 0.6)(generator);
        return weights.emplace_back(parameter(graph, std::to_string(weights.size()), numbers));
    }

    Value bias(Sight sight) {
        const Value back = positions(graph, {length, length}, 0) - positions(graph, {length, length}, 1);
        Value sees = unsqueeze(is_real, {1, 2});
        if (sight != Sight::All) sees = sees & (back >= 0);
        if (sight == Sight::Window) sees = sees & (back < 3);
        return where(sees, scalar(graph, DType::F32, 0), -1e4);
    }

    Value attend(Value x, Value mask, Style style) {
        const auto split = [&] {
            const Value y = matmul(x, weight({width, width})) + weight({width});
            if (style == Style::TimeMajor)
                return swap_axes(reshape(y, {length, examples * heads, width / heads}), 0, 1);
            const Value apart = swap_axes(reshape(y, {examples, length, heads, width / heads}), 1, 2);
            return style == Style::Merged ? flatten(apart, 0, 2) : apart;
        };
        if (style != Style::Split) mask = flatten(expand(mask, {examples, heads, length, length}), 0, 2);
        const Values qkv{split(), split(), split()};
        const Value y = fused_attention(qkv[0], qkv[1], qkv[2], mask, {0.5});
        if (style == Style::TimeMajor) return reshape(swap_axes(y, 0, 1), x.shape());
        return reshape(swap_axes(reshape(y, {examples, heads, length, width / heads}), 1, 2), x.shape());
    }

    Value encode(Sight sight, Style style = Style::Split) {
        Value x = gather(weight({words, width}), ids, 0) + weight({length, width});
        if (style == Style::TimeMajor) x = swap_axes(x, 0, 1);
        for (int layer = 0; layer < 2; ++layer) {
            x = normalize(x + attend(x, bias(sight), style), {2}, 1e-5);
            x = x + reshape(tanh(matmul(flatten(x, 0, 2), weight({width, width}))), x.shape());
        }
        return style == Style::TimeMajor ? swap_axes(x, 0, 1) : x;
    }

    Value masked_mean(Value x) const {
        const Value mask = expand(unsqueeze(cast(is_real, DType::F32), {2}), x.shape());
        return sum_all(square(reduce_sum(x * mask, {1}) / reduce_sum(mask, {1})));
    }

    Value next_token_loss(Value x) {
        const Value next = slice(pad_axis(ids, 1, 0, 1), 1, 1, length);
        return sum_all(
            cross_entropy(matmul(x, weight({width, words})), where(is_real & (next > 0), next, -100), 2));
    }

    std::vector<double> loss_and_gradients(Value loss, const ProviderOptions& provider) const {
        std::vector<double> numbers;
        for (const Tensor& tensor : evaluate(joined({loss}, gradients(loss, weights)), feeds, provider))
            numbers = joined(numbers, tensor.numbers());
        return numbers;
    }

    /// Holds the packed loss and gradients to the padded ones, and returns how many tokens they took.
    int64_t check(Value loss, int halvings = 0) {
        const auto packing = TokenPacking::find(Values{loss}, Values{ids}, examples);
        REQUIRE(packing);
        REQUIRE(packing->surveys().size() == 1);
        const auto& [grid, values] = *packing->surveys().begin();
        TokenSurvey<Tensor> survey{evaluate(values.is_read, feeds), evaluate(values.reaches, feeds)};
        if (values.traits) survey.traits = evaluate(*values.traits, feeds);
        const TokenOrder order = order_tokens(survey);
        for (const auto& [name, tensor] : packing_feeds(grid, order, halvings)) feeds[name] = tensor;

        Values lists;
        const Value packed = packing->packed(halvings, lists).front();
        const std::vector<double> wanted = loss_and_gradients(loss, {"reference"});
        CHECK(testing::worst_error(loss_and_gradients(packed, {"cpu", 3}), wanted) < 1e-4);
        return std::ssize(order.sources);
    }
};

const Texts padded{{1, 2, 3, 4, 5, 6}, {7, 8, 0, 0, 0, 0}, {0, 0, 0, 9, 1, 2}, {3, 0, 4, 0, 0, 0}};
const Texts prefixed{{1, 2, 3, 4, 5, 6}, {7, 2, 3, 4, 0, 0}, {1, 2, 3, 9, 9, 0}, {1, 2, 3, 4, 7, 7}};

TEST_CASE_METHOD(Transformer, "padding on either side is left out, and a hole is kept") {
    read(padded);
    CHECK(check(masked_mean(encode(Sight::All, GENERATE(Style::Split, Style::Merged, Style::TimeMajor)))) ==
          6 + 2 + 3 + 3);
}

TEST_CASE_METHOD(Transformer, "padding that the model reads is kept") {
    read(padded);
    CHECK(check(sum_all(square(reduce_mean(encode(Sight::All), {1})))) == 4 * 6);
}

TEST_CASE_METHOD(Transformer, "a first token that is padding is read all the same") {
    read(padded);
    CHECK(check(sum_all(square(slice(encode(Sight::All), 1, 0, 1)))) == 6 + 2 + 6 + 3);
}

TEST_CASE_METHOD(Transformer, "a token that an index picks needs only those that it sees") {
    read({{1, 2, 3, 4, 5, 6}, {7, 8, 9, 1, 2, 3}});
    const Value picks = constant(graph, Tensor::of<int64_t>({2}, {1, 6 + 3}));
    CHECK(check(sum_all(square(gather(flatten(encode(Sight::Causal), 0, 2), picks, 0))), 1) == 2 + 4);
}

TEST_CASE_METHOD(Transformer, "a causal model computes a shared prefix once") {
    read(prefixed);
    const Sight sight = GENERATE(Sight::Causal, Sight::Window);
    const Style style = GENERATE(Style::Split, Style::Merged, Style::TimeMajor);
    // A last token has no label, and the one before a fork has two.
    CHECK(check(next_token_loss(encode(sight, style)), 1) == 5 + 3 + (4 - 2) + (5 - 3));
}

TEST_CASE_METHOD(Transformer, "an encoder shares only whole texts") {
    read({{1, 2, 3, 0}, {1, 2, 4, 0}, {1, 2, 3, 0}});
    CHECK(check(masked_mean(encode(Sight::All))) == 6);
}

TEST_CASE_METHOD(Transformer, "dropout keeps examples from sharing") {
    read(prefixed);
    const Value x = encode(Sight::Causal);
    CHECK(check(next_token_loss(where(random_uniform(graph, x.shape(), 0) < 0.3, 0, x))) == 5 + 3 + 4 + 5);
}

TEST_CASE_METHOD(Transformer, "one example, and none that has a label") {
    const bool is_labelled = GENERATE(true, false);
    read({{1, is_labelled ? 2 : 0, 0, 0, 0, 0}});
    CHECK(check(next_token_loss(encode(Sight::Causal))) == (is_labelled ? 1 : 0));
}

TEST_CASE_METHOD(Transformer, "long random batches with nested prefixes") {
    const auto pick = [&](int64_t choices) { return static_cast<int64_t>(generator() % choices); };
    Texts texts;
    for (int i = 0; i < 6; ++i) {
        std::vector<int64_t> text = texts.empty() ? std::vector<int64_t>() : texts[pick(i)];
        text.resize(pick(70));
        std::erase(text, 0);
        for (int64_t more = 1 + pick(40); more > 0; --more) text.push_back(1 + pick(words - 1));
        text.resize(110);
        texts.push_back(text);
    }
    read(texts);
    CHECK(check(next_token_loss(encode(Sight::Causal)) * 0.1) < 6 * 70);
}

TEST_CASE_METHOD(Transformer, "a model that mixes its positions in another way is not packed") {
    read(padded);
    const Value x = cumulate(Combine::Sum, gather(weight({words, width}), ids, 0), 1);
    CHECK(!TokenPacking::find(Values{masked_mean(matmul(x, weight({width, width})))}, Values{ids}, examples));
}

}  // namespace
}  // namespace ortrain
