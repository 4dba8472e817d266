#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/cases/map_builder.h"
#include "kernels/cases/rounding.h"

// The kernels that only a GPU is given.
namespace ortrain::cases {
namespace {

using enum ScalarOp;
using enum DType;

void append(Cases& cases, const Cases& more) { cases.insert(cases.end(), more.begin(), more.end()); }

/// From -1 to 1, with 7 bits, which every type of float holds. They are a prime number, so no row repeats
/// another.
std::vector<double> fractions(unsigned seed) {
    std::minstd_rand random(seed + 1);
    std::vector<double> values(4099);
    for (double& value : values) value = static_cast<double>(random() % 255) / 128 - 1;
    return values;
}

Extents with_last(Extents shape, int64_t extent) {
    shape.back() = extent;
    return shape;
}

/// Stores the chosen operands of a Map of float32 as `dtype`.
Case stored_as(Case test, DType dtype, int inputs, int outputs) {
    for (View& view : std::span(test.kernel.inputs).first(inputs)) view.dtype = dtype;
    for (View& view : std::span(test.kernel.outputs).first(outputs)) view.dtype = dtype;
    test.kernel.origin += fmt::format(", in {}", dtype);
    test.tolerance = 1e-5;
    return test;
}

/// Two generations of totals, an input that repeats along the first axis, and results for whole rows.
Case layer_norm(const View& x, DType dtype) {
    MapBuilder map("a layer norm", x.shape);
    const int own = map.input(x, fractions(0));
    const int sum = map.apply(Add, own, map.input(dense({x.shape.begin() + 1, x.shape.end()}), fractions(1)));
    const int count = map.number(static_cast<double>(x.shape.back()));
    const int mean = map.apply(Div, map.total(Combine::Sum, sum), count);
    const int deviation = map.apply(Sub, sum, mean);
    const int variance = map.apply(Div, map.total(Combine::Sum, map.apply(Mul, deviation, deviation)), count);
    const int spread = map.apply(Sqrt, map.apply(Add, variance, map.number(0.5)));
    const View rows = dense(with_last(x.shape, 1));
    map.output(map.apply(Div, deviation, spread), dense(x.shape)).output(mean, rows).output(spread, rows);
    return stored_as(map.done(), dtype, 1, 1);
}

/// Totals of other types, and no result but one for each row.
Case count_of_maxima(const Extents& shape) {
    MapBuilder map("a count of maxima", shape);
    const int x = map.input(dense(shape, I8));
    const int is_highest = map.apply(Equal, x, map.total(Combine::Max, x));
    const View rows = dense(with_last(shape, 1));
    map.output(map.total(Combine::Sum, map.cast(is_highest, I64)), rows)
        .output(map.total(Combine::Min, is_highest), rows);
    return map.done();
}

Cases in_mixed_precision(Cases cases) {
    for (Case& test : cases) {
        for (View& view : test.kernel.inputs) view.dtype = BF16;
        test.kernel.outputs[0].dtype = BF16;
        test.kernel.origin += ", in bfloat16";
    }
    return cases;
}

/// Of products of fractions, whose sums a library may round in a few parts.
Cases large(Cases cases) {
    for (Case& test : cases) {
        test.values = {{0, fractions(0)}, {1, fractions(1)}};
        test.values[1].resize(4093);
        test.tolerance = test.kernel.outputs[0].dtype == F32 ? 1e-4 : 0x1p-8;
        test.is_large = true;
    }
    return cases;
}

Cases linear_layer(int64_t tokens, int64_t inputs, int64_t outputs) {
    const View x = dense({tokens, inputs}, BF16);
    const View weights = dense({inputs, outputs}, BF16);
    const View y = dense({tokens, outputs}, BF16);
    const auto transposed = [](const View& view) { return permuted(view, std::array{1, 0}); };
    const auto name = fmt::format("{} tokens from {} to {}", tokens, inputs, outputs);
    return {{{kernel::MatMul{.adds = true}, {x, weights, broadcast(dense({outputs}), y.shape)}, {y}, name}},
            {{kernel::MatMul{}, {y, transposed(weights)}, {x}, "input gradient of " + name}},
            {{kernel::MatMul{}, {transposed(x), y}, {dense(weights.shape)}, "weight gradient of " + name}}};
}

}  // namespace

Case layer_norm_gradient(const Extents& shape, DType dtype) {
    MapBuilder map("a layer norm's gradient", shape);
    const int dy = map.input(dense(shape), fractions(0));
    const int y = map.input(dense(shape), fractions(1));
    const int scaled = map.apply(Mul, dy, map.input(dense({shape.back()}), fractions(2)));
    const int along_y = map.apply(Mul, y, map.total(Combine::Sum, map.apply(Mul, scaled, y)));
    const int means = map.apply(Div, map.apply(Add, along_y, map.total(Combine::Sum, scaled)),
                                map.number(static_cast<double>(shape.back())));
    const int dx =
        map.apply(Mul, map.apply(Sub, scaled, means), map.input(dense(with_last(shape, 1)), fractions(3)));
    const View columns = dense({shape.back()});
    map.output(dx, dense(shape))
        .output(map.apply(Mul, dy, y), columns, Combine::Sum)
        .output(dy, columns, Combine::Max);
    return stored_as(map.done(), dtype, 2, 1);
}

Case cross_entropy(int64_t rows, int64_t classes, int64_t stride, DType dtype) {
    MapBuilder map(fmt::format("a cross-entropy with rows {} apart", stride), {rows, classes});
    const View logits = sliced(dense({rows, stride}), 1, 0, classes);
    const int x = map.apply(Mul, map.input(logits, fractions(0)), map.number(8));
    std::vector<double> places(classes);
    std::iota(places.begin(), places.end(), 0);
    const int is_label = map.apply(Equal, map.input(dense({classes}), places),
                                   map.input(dense({rows, 1}), {places.back(), 0, 1}));
    const int peak = map.total(Combine::Max, x);
    const int total = map.total(Combine::Sum, map.apply(Exp, map.apply(Sub, x, peak)));
    const int log_sum_exp = map.apply(Add, map.apply(Log, total), peak);
    const int picked = map.total(Combine::Sum, map.apply(Where, is_label, x, map.number(0)));
    map.output(map.apply(Sub, map.apply(Exp, map.apply(Sub, x, log_sum_exp)), map.cast(is_label, F32)),
               logits);
    map.output(map.apply(Sub, log_sum_exp, picked), dense({rows, 1}));
    return stored_as(map.done(), dtype, 1, 1);
}

Cases row_map_cases() {
    return {layer_norm(dense({3, 5, 768}), BF16),
            layer_norm(dense({70, 3}), F32),
            layer_norm(dense({2, 3, 1001}), F16),
            layer_norm(ordered({9, 40}, {1, 0}), F32),
            layer_norm_gradient({2, 9, 768}, BF16),
            layer_norm_gradient({13000, 8}, F32),  // more rows than all blocks take at once
            layer_norm_gradient({1100, 100}, F32),
            layer_norm_gradient({3, 2999}, F32),
            cross_entropy(37, 10, 10, F32),
            cross_entropy(5, 1003, 1008, BF16),
            cross_entropy(3, 13001, 13008, BF16),
            cross_entropy(2, 3301, 3301, F32),
            count_of_maxima({7, 130})};
}

Cases flash_passes(const FlashOptions& options, const Extents& q_shape, int64_t shared_heads, int64_t keys) {
    using enum kernel::Attention::Pass;
    const auto heads = [&](const Extents& shape) { return ordered(shape, {0, 2, 1, 3}, options.factors); };
    const View q = heads(q_shape);
    const View k = heads({q_shape[0], shared_heads, keys, q_shape[3]});
    const View totals = dense(with_last(q_shape, 1));
    const auto name =
        fmt::format("{} in {}, on {} keys and {} heads{}{}{}", q_shape, options.factors, keys, shared_heads,
                    options.is_causal ? ", causal" : "", options.has_bias ? ", padded" : "",
                    options.dropout > 0 ? ", with dropout" : "");
    // The probabilities and the scores' gradient are rounded to the factors' type, and so is y.
    Case forward{{kernel::FlashAttention{Forward, options}, {q, k, k}, {q, totals}, name},
                 {{0, fractions(0)}, {1, fractions(1)}, {2, fractions(2)}},
                 2 * unit_roundoff(options.factors)};
    if (options.has_bias) {
        const View bias =
            sliced(dense({q_shape[0], 1, q_shape[2], align_up(keys, 8)}, options.factors), 3, 0, keys);
        forward.kernel.inputs.push_back(broadcast(bias, with_last(q_shape, keys)));
        for (int64_t key = 0; key < keys; ++key)
            forward.values[3].push_back(2 * key > keys ? -29952 : key % 3 * 0.25);
    }
    if (options.dropout > 0) {
        forward.values[static_cast<int>(forward.kernel.inputs.size())] = {0x1234'5678'9abc};
        forward.kernel.inputs.push_back(dense({}, I64));
    }
    Case gradient = forward;
    gradient.values[static_cast<int>(forward.kernel.inputs.size())] = fractions(3);
    gradient.kernel = {
        kernel::FlashAttention{Gradient, options}, forward.kernel.inputs, {q, k, k}, "gradient of " + name};
    gradient.kernel.inputs.insert(gradient.kernel.inputs.end(), {q, q, totals});
    return {forward, gradient};
}

Cases flash_attention_cases() {
    Cases cases = flash_passes({BF16, 0.5, true}, {2, 2, 70, 64}, 2, 70);
    append(cases, flash_passes({F16, 0.5, false, true}, {2, 4, 19, 32}, 2, 83));
    append(cases, flash_passes({BF16, 0.5, true, true, 0.25}, {2, 2, 40, 16}, 1, 40));
    append(cases, flash_passes({F16, 0.5, false, false, 0.1}, {1, 2, 24, 32}, 2, 24));
    // Heads of these widths are not the library's.
    append(cases, flash_passes({BF16, 0.5, true, true, 0.25}, {1, 4, 70, 20}, 2, 70));

    // Operands that have to be rounded and laid out again.
    for (Case test : flash_passes({BF16, 0.5}, {1, 2, 9, 8}, 2, 11)) {
        for (View* view : {test.kernel.inputs.data(), test.kernel.outputs.data()})
            *view = ordered(view->shape, {0, 1, 3, 2});
        test.kernel.origin += ", from float32 by columns";
        cases.push_back(test);
    }
    return cases;
}

/// Layers of ResNet-50, MobileNetV2, ConvNeXt, GPT-2, Llama and BERT, where libraries choose other kernels
/// than for small cases.
Cases real_size_cases() {
    Cases cases = large(linear_layer(2048, 768, 3072));
    for (const Cases& passes :
         {conv_passes({16, 3, 224, 224}, 64, 7, 2, 3), conv_passes({32, 64, 56, 56}, 64, 3, 1, 1),
          conv_passes({32, 1024, 14, 14}, 2048, 1, 2, 0), conv_passes({16, 96, 112, 112}, 96, 3, 2, 1, 96),
          conv_passes({32, 192, 28, 28}, 192, 7, 1, 3, 192)})
        append(cases, large(in_mixed_precision(passes)));
    append(cases, large(conv_passes({32, 128, 28, 28}, 128, 3, 1, 1)));
    append(cases, flash_passes({BF16, 0.25, true}, {1, 3, 1024, 64}, 3, 1024));
    append(cases, flash_passes({BF16, 0.25, true, true}, {1, 4, 600, 128}, 2, 600));
    append(cases, flash_passes({BF16, 0.25, false, true, 0.1}, {2, 4, 384, 64}, 4, 384));
    append(cases, {layer_norm_gradient({2048, 768}, BF16), cross_entropy(64, 50257, 50264, BF16)});
    return cases;
}

}  // namespace ortrain::cases
