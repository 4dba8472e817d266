#include "kernels/cases/cases.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <tuple>

#include "kernels/cases/rounding.h"

namespace ortrain::cases {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

void append(Cases& cases, const Cases& more) { cases.insert(cases.end(), more.begin(), more.end()); }

Case product(const View& a, const View& b, const View& c) {
    const auto name =
        fmt::format("{} x {} with strides {}, {} and {}", a.shape, b.shape, a.strides, b.strides, c.strides);
    return {{kernel::MatMul{}, {a, b}, {c}, name}};
}

/// With `gap` unused elements after each row or column.
View matrices(Extents shape, bool by_columns, int64_t gap) {
    const int rank = static_cast<int>(shape.size());
    AxisOrder order = row_major_order(rank);
    if (by_columns) std::swap(order[rank - 2], order[rank - 1]);
    const int64_t extent = shape[order.back()];
    shape[order.back()] += gap;
    return sliced(ordered(shape, order), order.back(), 0, extent);
}

Extents windows_of(const Extents& x, int64_t channels, const Window& window) {
    Extents y{x[0], channels};
    for (int i = 0; i < window.rank(); ++i) {
        y.push_back((x[2 + i] + window.pads_before[i] + window.pads_after[i] - window.span(i)) /
                        window.strides[i] +
                    1);
    }
    return y;
}

std::string describe(const Extents& x, const Window& window) {
    return fmt::format("{} under {}, strides {}, dilations {}, pads {} and {}", x, window.size,
                       window.strides, window.dilations, window.pads_before, window.pads_after);
}

Window square(const Extents& x, int64_t size, int64_t stride, int64_t pad) {
    const auto each = [&](int64_t value) { return Extents(x.size() - 2, value); };
    return {each(size), each(stride), each(1), each(pad), each(pad)};
}

Cases window_passes(const Extents& shape, int64_t out_channels, const Window& window, int64_t groups) {
    using enum kernel::Conv::Pass;
    Extents weights{out_channels, shape[1] / groups};
    weights.insert(weights.end(), window.size.begin(), window.size.end());
    const View x = image(shape);
    const View w = dense(weights);
    const View y = image(windows_of(shape, out_channels, window));
    const auto name =
        fmt::format("{}, to {} channels in {} groups", describe(shape, window), out_channels, groups);
    return {{{kernel::Conv{Forward, window, groups}, {x, w}, {y}, "forward " + name}},
            {{kernel::Conv{InputGradient, window, groups}, {y, w}, {x}, "input gradient " + name}},
            {{kernel::Conv{WeightGradient, window, groups}, {x, y}, {w}, "weight gradient " + name}}};
}

/// Each case with another type in the place of float32.
Cases in_type(Cases cases, DType dtype) {
    for (Case& test : cases) {
        for (auto* views : {&test.kernel.inputs, &test.kernel.outputs}) {
            for (View& view : *views) view.dtype = view.dtype == DType::F32 ? dtype : view.dtype;
        }
        test.kernel.origin += fmt::format(", in {}", dtype);
    }
    return cases;
}

/// The three passes of a convolution, whose weights and their gradient stay float32.
Cases with_bf16_images(const Cases& passes) {
    Cases cases = in_type(passes, DType::BF16);
    cases[0].kernel.inputs[1].dtype = cases[1].kernel.inputs[1].dtype = DType::F32;
    cases[2].kernel.outputs[0].dtype = DType::F32;
    for (Case& pass : cases) pass.tolerance = 1e-5;
    // A provider may round the weights' gradient to bfloat16, which holds integers up to 256.
    std::minstd_rand random;
    for (int i = 0; i < 2 * 1009; ++i)
        cases[2].values[i % 2].push_back(static_cast<double>(random() % 3) - 1);
    cases[2].values[1].pop_back();  // so that the two do not repeat together
    return cases;
}

Case adding(Case test, const View& addend) {
    std::get<kernel::MatMul>(test.kernel.kind).adds = true;
    test.kernel.inputs.push_back(addend);
    test.kernel.origin += ", with an addend";
    return test;
}

/// Rows 1 to 3 of every 7 are zero in the operand that the matmul may skip by.
Case skipping(Case test, kernel::MatMul::Skip skip) {
    using enum kernel::MatMul::Skip;
    std::get<kernel::MatMul>(test.kernel.kind).skip = skip;
    const int input = skip == ZeroTerms ? 1 : 0;
    const int64_t columns = test.kernel.inputs[input].shape[1];
    for (int64_t i = 0; i < 7 * columns; ++i)
        test.values[input].push_back(i / columns > 0 && i / columns < 4 ? -0.0 : i % 5 - 2.0);
    if (skip == UnwantedRows) {
        test.kernel.inputs.push_back(dense({test.kernel.inputs[0].shape[0]}, DType::Bool));
        test.values[2] = {1, 0, 0, 0, 1, 1, 1};
    }
    test.kernel.origin += ", skipping";
    return test;
}

Cases products_with_extras() {
    using enum kernel::MatMul::Skip;
    const Case deep = product(dense({27, 801}), dense({801, 19}), dense({27, 19}));
    const Case wide =
        product(matrices({13, 9}, true, 0), matrices({9, 700}, true, 3), matrices({13, 700}, true, 0));
    const Case tall = product(dense({1200, 5}), matrices({5, 33}, true, 0), dense({1200, 33}));
    const Case of_weights =
        product(matrices({20, 900}, true, 0), dense({900, 35}), matrices({20, 35}, true, 0));
    // These pass a slab of the CPU's in columns and depth, or in rows.
    const Case broad = product(dense({14, 780}), dense({780, 790}), dense({14, 790}));
    const Case turned = product(matrices({1165, 9}, true, 0), dense({9, 270}), dense({1165, 270}));
    const Case pages_apart = product(dense({50, 1024}), dense({1024, 270}), dense({50, 270}));
    Cases cases{deep,
                wide,
                tall,
                adding(deep, broadcast(dense({19}), {27, 19})),
                adding(wide, wide.kernel.outputs[0]),
                skipping(tall, UnwantedRows),
                skipping(deep, ZeroRows),
                skipping(adding(tall, tall.kernel.outputs[0]), ZeroRows),
                skipping(of_weights, ZeroTerms),
                skipping(adding(of_weights, of_weights.kernel.outputs[0]), ZeroTerms),
                skipping(adding(broad, broadcast(dense({790}), {14, 790})), ZeroRows),
                skipping(turned, ZeroTerms),
                skipping(deep, ZeroTerms),
                pages_apart};
    for (const Case& all_zero : {cases[6], cases[8]})
        cases.emplace_back(all_zero).values.begin()->second = {0};
    append(cases, in_halves(cases));
    return cases;
}

/// Addends that are no bias, or that come with batches, and operands of which one is fp16 and one bf16.
Cases unusual_products() {
    const Case plain = product(dense({6, 5}), dense({5, 8}), dense({6, 8}));
    const View heads = ordered({2, 3, 6, 8}, {0, 2, 1, 3});
    const Case batched = product(dense({2, 3, 6, 5}), broadcast(dense({5, 8}), {2, 3, 5, 8}), heads);
    Cases cases{adding(plain, broadcast(dense({6, 1}), {6, 8})),
                adding(plain, broadcast(dense({}), {6, 8})),
                adding(plain, broadcast(sliced(dense({9}), 0, 1, 8), {6, 8})),
                adding(plain, matrices({6, 8}, true, 0)),
                adding(batched, broadcast(dense({8}), heads.shape)),
                adding(batched, heads)};
    const Cases wide = cases;
    for (const DType dtype : {DType::F64, DType::BF16, DType::I32}) append(cases, in_type(wide, dtype));

    const Case odd = product(dense({129, 131}), dense({131, 130}), dense({129, 130}));
    const Case of_weights = product(matrices({131, 128}, true, 0), dense({128, 136}), dense({131, 136}));
    append(cases, in_type({adding(odd, broadcast(dense({130}), {129, 130})),
                           adding(of_weights, of_weights.kernel.outputs[0])},
                          DType::BF16));
    cases.push_back(product(dense({6, 5}, DType::F16), dense({5, 8}, DType::BF16), dense({6, 8})));
    return cases;
}

/// Gives the first inputs numbers with all of float32's bits, of magnitudes that lie `octaves` apart at most.
/// Small integers would hide a wrong rounding or scale.
Cases with_real_values(Cases cases, int inputs, double engine_tolerance, int octaves = 3) {
    std::minstd_rand random;
    for (Case& test : cases) {
        for (int input = 0; input < inputs; ++input) {
            std::vector<double>& values = test.values[input] = std::vector<double>(1009);
            for (double& value : values) {
                const double unit = static_cast<double>(random()) / std::minstd_rand::max();
                value = std::ldexp(2 * unit - 1, -static_cast<int>(random() % octaves));
            }
        }
        test.tolerance = 1e-5;
        test.engine_tolerance = engine_tolerance;
        test.kernel.origin += ", of real numbers";
    }
    return cases;
}

/// Each layout, with more of M, K and N than one block or tile of an engine has.
Cases real_products() {
    Cases cases;
    for (int layout = 0; layout < 4; ++layout) {
        cases.push_back(product(matrices({70, 811}, (layout & 1) != 0, 1),
                                matrices({811, 83}, (layout & 2) != 0, 0), dense({70, 83})));
    }
    cases.push_back(adding(product(dense({64, 96}), dense({96, 300}), dense({64, 300})), dense({64, 300})));
    return with_real_values(in_type(cases, DType::BF16), 2, 0x1p-11);
}

/// With two queries to a key head, and values of another width.
Cases attention_passes(int64_t queries, int64_t keys, int64_t width, int64_t value_width) {
    using enum kernel::Attention::Pass;
    const View q = ordered({2, queries, width}, {1, 0, 2});
    const View k = broadcast(dense({keys, width}), {2, keys, width});
    const View v = dense({2, keys, value_width});
    const View y = dense({2, queries, value_width});
    const View bias = broadcast(dense({2, 1, keys}), {2, queries, keys});
    const auto name = fmt::format("{} queries, {} keys, widths {} and {}", queries, keys, width, value_width);
    return {
        {{kernel::Attention{Forward, 0.03125}, {q, k, v, bias}, {y}, name}, {}, 1e-5},
        {{kernel::Attention{Gradient, 0.03125}, {q, k, v, bias, y}, {q, dense(k.shape), v}, name}, {}, 1e-5}};
}

Cases pool_passes(const Extents& shape, const Window& window, const std::vector<double>& values = {}) {
    using enum kernel::Pool::Pass;
    const View x = image(shape);
    const View y = image(windows_of(shape, shape[1], window));
    View indices = y;
    indices.dtype = DType::I64;
    const std::string name = describe(shape, window);
    Cases cases{{{kernel::Pool{Max, window}, {x}, {y}, "max " + name}},
                {{kernel::Pool{MaxIndex, window}, {x}, {indices}, "max index " + name}},
                {{kernel::Pool{MaxGradient, window}, {x, y}, {x}, "max gradient " + name}},
                {{kernel::Pool{Average, window}, {x}, {y}, "average " + name}}};
    if (!values.empty()) {
        for (Case& pass : cases) pass.values[0] = values;
    }
    // Each window's share is whole, so the sums stay exact.
    const auto taps = static_cast<double>(element_count(window.size));
    cases.push_back({{kernel::Pool{AverageGradient, window}, {y}, {x}, "average gradient " + name},
                     {{0, {taps, -2 * taps, 3 * taps, 0, 5 * taps, -taps, 7 * taps}}}});
    return cases;
}

void add_lookups(Cases& cases, const View& table, int64_t m, const AxisOrder& order) {
    const int64_t n = table.shape[1];
    std::vector<double> named{static_cast<double>(-n), static_cast<double>(n - 1)};
    for (int64_t i = 0; i < 29; ++i) named.push_back(static_cast<double>(i * i * 7 % (2 * n) - n));
    const View indices = sliced(dense({2 * m}, DType::I64), 0, 0, m, 2);
    const View lines = ordered({table.shape[0], m, table.shape[2]}, order, table.dtype);
    const View result = ordered(table.shape, order, table.dtype);
    const auto name = fmt::format("{} of {} {} with strides {}", m, table.dtype, table.shape, table.strides);
    cases.push_back({{kernel::Gather{}, {table, indices}, {lines}, name}, {{1, named}}});
    for (const Combine combine : {Combine::Replace, Combine::Sum, Combine::Max}) {
        cases.push_back({{kernel::Scatter{combine}, {table, indices, lines}, {result}, name}, {{1, named}}});
    }
}

/// The cases as they are, and in each of these types.
Cases and_in_types(Cases cases, std::initializer_list<DType> dtypes) {
    const Cases wide = cases;
    for (const DType dtype : dtypes) append(cases, in_type(wide, dtype));
    return cases;
}

Cases rounded_products() {
    const Case plain = product(dense({17, 35}), dense({35, 19}), dense({17, 19}));
    Cases cases = and_in_types({plain, adding(plain, broadcast(dense({19}), {17, 19})),
                                product(dense({1, 60}), matrices({60, 33}, true, 0), dense({1, 33})),
                                product(dense({33, 60}), dense({60, 1}), dense({33, 1})),
                                product(dense({3, 9, 20}), dense({3, 20, 18}), dense({3, 9, 18})),
                                product(dense({13, 400}), dense({400, 35}), dense({13, 35}))},
                               {DType::BF16, DType::F16, DType::F64});
    // Each way to pack. A float32 result shows the sums' bits, and a single term the rounding of a factor.
    using enum DType;
    for (const int layout : {0, 1, 2, 3}) {
        for (const auto [a, b, depth] :
             {std::tuple{F32, F32, 70}, {BF16, BF16, 70}, {F16, F16, 70}, {BF16, F32, 1}, {F32, BF16, 2}}) {
            Case& test =
                cases.emplace_back(product(matrices({49, depth}, (layout & 1) != 0, 1),
                                           matrices({depth, 50}, (layout & 2) != 0, 1), dense({49, 50})));
            test.kernel.inputs[0].dtype = a;
            test.kernel.inputs[1].dtype = b;
            test.kernel.origin += fmt::format(", of {} and {}", a, b);
        }
    }
    return with_rounding_bounds(cases);
}

Cases rounded_attention() {
    Cases cases = and_in_types(attention_passes(5, 19, 8, 8), {DType::F64});
    append(cases, attention_passes(53, 70, 32, 20));
    return with_rounding_bounds(cases);
}

/// By patches, as a GEMM, depthwise, and by Winograd's method.
Cases rounded_convolutions() {
    Cases cases = conv_passes({2, 5, 9, 8}, 18, 3, 2, 1);
    append(cases, conv_passes({2, 20, 5, 5}, 17, 1, 1, 0));
    append(cases, conv_passes({2, 20, 7, 7}, 20, 3, 1, 1, 20));
    append(cases, conv_passes({1, 32, 16, 16}, 32, 3, 1, 1));
    return with_rounding_bounds(and_in_types(cases, {DType::BF16, DType::F16}));
}

Cases rounded_pools() {
    const Extents x{2, 19, 9, 8};
    return with_rounding_bounds(and_in_types(pool_passes(x, square(x, 3, 2, 1)), {DType::BF16, DType::F16}));
}

Cases rounded_indexing() {
    Cases cases;
    add_lookups(cases, dense({2, 7, 37}), 30, {0, 1, 2});
    const View x = dense({2, 20, 3});
    for (const Combine combine : {Combine::Sum, Combine::Product})
        cases.push_back({{kernel::Cumulate{combine}, {x}, {x}, fmt::format("by {}", op_of(combine))}});
    cases.push_back({{kernel::TopK{true}, {dense({2, 300, 1})}, {dense({2, 40, 1}, DType::I64)}, "close"}});
    cases.push_back({{kernel::Random{}, {dense({2}, DType::I64)}, {dense({63})}, "to the last bit"}});
    return with_rounding_bounds(cases);
}

}  // namespace

Cases conv_passes(const Extents& x, int64_t out_channels, int64_t size, int64_t stride, int64_t pad,
                  int64_t groups) {
    return window_passes(x, out_channels, square(x, size, stride, pad), groups);
}

Cases in_halves(const Cases& cases) {
    Cases narrowed;
    for (const Case& wide : cases) {
        for (const int turn : {0, 1, 2}) {
            Kernel& kernel = narrowed.emplace_back(wide).kernel;
            int place = 0;
            for (auto* views : {&kernel.inputs, &kernel.outputs}) {
                for (View& view : *views) {
                    if (view.dtype == DType::F32 && (turn == 2 || ++place % 2 == turn))
                        view.dtype = turn == 2 ? DType::F16 : DType::BF16;
                }
            }
            kernel.origin += fmt::format(", 16-bit {}", turn);
        }
    }
    return narrowed;
}

Cases matmul_cases() {
    Cases cases;
    const std::vector<std::array<int64_t, 3>> sizes{{1, 1, 1},   {1, 9, 1},    {7, 1, 5},    {1, 20, 33},
                                                    {33, 20, 1}, {17, 35, 19}, {70, 130, 66}};
    for (const auto [m, k, n] : sizes) {
        for (int layout = 0; layout < 16; ++layout) {
            const int64_t gap = layout / 8 * 3;
            cases.push_back(product(matrices({m, k}, (layout & 1) != 0, gap),
                                    matrices({k, n}, (layout & 2) != 0, gap),
                                    matrices({m, n}, (layout & 4) != 0, gap)));
        }
    }
    const View heads = ordered({2, 6, 40, 32}, {0, 2, 1, 3});
    const View scores = dense({2, 6, 40, 40});
    const std::array swap_last{0, 1, 3, 2};
    cases.push_back(product(heads, permuted(heads, swap_last), scores));
    cases.push_back(product(scores, heads, heads));
    cases.push_back(product(permuted(scores, swap_last), heads, heads));
    cases.push_back(product(permuted(heads, swap_last), scores, permuted(heads, swap_last)));
    cases.push_back(product(broadcast(dense({3, 1, 5, 4}), {3, 2, 5, 4}),
                            broadcast(dense({2, 4, 6}), {3, 2, 4, 6}), dense({3, 2, 5, 6})));
    cases.push_back(product(dense({2, 70, 130}), dense({2, 130, 66}), dense({2, 70, 66})));
    for (const DType dtype : {DType::F64, DType::F16, DType::I32}) {
        cases.push_back(product(dense({3, 4}, dtype), dense({4, 5}, dtype), dense({3, 5}, dtype)));
    }
    append(cases, products_with_extras());
    append(cases, unusual_products());
    append(cases, real_products());
    append(cases, rounded_products());
    return cases;
}

Cases attention_cases() {
    using enum kernel::Attention::Pass;
    Cases cases;
    for (const auto [queries, keys, width] : {std::array<int64_t, 3>{1, 1, 1}, {50, 17, 5}, {61, 70, 32}}) {
        std::vector<double> causal;
        for (int64_t i = 0; i < queries * keys; ++i) causal.push_back(i % keys < i / keys ? 0.5 : -infinity);
        const View q = ordered({2, 2, queries, width}, {0, 2, 1, 3});
        const View k = ordered({2, 2, keys, width}, {0, 1, 3, 2});
        const View v = dense({2, 2, keys, width});
        const View bias = broadcast(dense({queries, keys}), {2, 2, queries, keys});
        const auto name = fmt::format("{} queries, {} keys", queries, keys);
        cases.push_back(
            {{kernel::Attention{Forward, 0.125, true}, {q, k, v, bias}, {q}, name}, {{3, causal}}, 1e-5});
        cases.push_back({{kernel::Attention{Gradient, 0.125, true}, {q, k, v, bias, q}, {q, k, v}, name},
                         {{3, causal}},
                         1e-5});
    }
    append(cases, in_halves(Cases(cases.end() - 4, cases.end() - 2)));
    append(cases, in_type(attention_passes(67, 37, 64, 64), DType::BF16));
    append(cases, in_type(attention_passes(9, 18, 5, 20), DType::F64));
    append(cases, attention_passes(18, 19, 72, 24));
    append(cases, attention_passes(3, 17, 8, 250));  // too wide for a GPU's shared memory
    append(cases, with_real_values(in_type(attention_passes(130, 101, 64, 40), DType::BF16), 3, 0));

    // An engine rounds the weights and their gradient to 8 bits.
    for (Case& test : cases) {
        if (std::ranges::count(std::span(test.kernel.inputs).first(2), DType::BF16, &View::dtype) > 0)
            test.engine_tolerance = 0x1p-8;
    }
    append(cases, rounded_attention());
    return cases;
}

Cases conv_cases() {
    Cases cases;
    append(cases, conv_passes({3, 17, 9, 8}, 20, 3, 1, 1));
    append(cases, conv_passes({2, 3, 15, 14}, 16, 7, 2, 3));
    append(cases, conv_passes({2, 1, 8, 8}, 5, 3, 1, 0));
    append(cases, conv_passes({2, 32, 6, 7}, 16, 1, 2, 0));
    append(cases, conv_passes({2, 20, 7, 7}, 20, 3, 2, 1, 20));
    append(cases, conv_passes({1, 136, 6, 37}, 136, 5, 1, 2, 136));
    append(cases, conv_passes({1, 9, 8, 9}, 9, 2, 3, 3, 9));
    append(cases, conv_passes({2, 4, 7, 7}, 8, 3, 1, 1, 4));
    // Groups that lie within a vector.
    append(cases, conv_passes({2, 6, 5, 9}, 6, 3, 1, 1, 3));
    append(cases, conv_passes({1, 104, 7, 16}, 104, 3, 2, 1, 13));
    append(cases, conv_passes({1, 32, 300}, 32, 4, 1, 2, 2));
    append(cases, conv_passes({2, 12, 6, 5}, 9, 3, 1, 1, 3));
    append(cases, conv_passes({2, 5, 1, 1}, 4, 1, 1, 0));
    append(cases, conv_passes({2, 3, 11, 11}, 4, 2, 4, 0));
    append(cases, conv_passes({2, 16, 4, 4}, 16, 2, 1, 3));
    append(cases, conv_passes({2, 5, 23}, 7, 3, 2, 1));
    append(cases, conv_passes({1, 4, 5, 4, 6}, 6, 3, 2, 1, 2));
    append(cases, window_passes({2, 6, 11, 12}, 18, {{3, 2}, {2, 3}, {2, 3}, {0, 2}, {3, 1}}, 1));
    append(cases, window_passes({2, 16, 9, 9}, 16, {{3, 3}, {1, 1}, {2, 2}, {2, 2}, {2, 2}}, 1));
    append(cases, in_halves(Cases(cases.begin() + 6, cases.begin() + 15)));
    append(cases, in_halves(conv_passes({2, 5, 3, 3}, 4, 1, 1, 0)));
    append(cases, {in_halves(conv_passes({2, 4, 320, 320}, 2, 1, 16, 0))[7]});  // widened in pieces

    append(cases, window_passes({2, 8, 8, 7}, 8, {{3, 3}, {2, 1}, {1, 1}, {0, 2}, {1, 0}}, 1));
    append(cases, in_halves(Cases(cases.end() - 3, cases.end())));
    append(cases, in_type(conv_passes({2, 4, 5, 4, 6}, 6, 3, 2, 1, 2), DType::F64));

    for (const int64_t groups : {1, 3}) {  // so long that their middles are not tabulated
        append(cases, window_passes({2, 3, 1003}, 3, {{4}, {3}, {2}, {5}, {9}}, groups));
        append(cases, window_passes({1, 3, 600, 2}, 3, {{3, 1}, {2, 1}, {2, 1}, {0, 0}, {1, 0}}, groups));
    }

    // Winograd's transforms round. Tiles overhang or interleave, and channels take two blocks or part of a
    // vector.
    for (Cases passes : {window_passes({2, 144, 13, 11}, 16, {{3, 3}, {1, 1}, {1, 1}, {1, 2}, {1, 0}}, 1),
                         conv_passes({1, 21, 17, 18}, 3, 3, 1, 1),
                         window_passes({1, 16, 25, 14}, 133, {{3, 3}, {1, 1}, {3, 3}, {3, 4}, {1, 3}}, 1)}) {
        for (Case& pass : passes) pass.tolerance = 1e-5;
        append(cases, passes);
    }

    // As mixed precision has them: Winograd's with one block and two, patches likewise, and depthwise.
    for (const Cases& passes :
         {conv_passes({4, 32, 16, 16}, 32, 3, 1, 1), conv_passes({2, 132, 12, 12}, 20, 3, 1, 1),
          conv_passes({2, 20, 12, 12}, 132, 3, 1, 1), conv_passes({2, 18, 15, 14}, 40, 3, 2, 1),
          conv_passes({2, 80, 7, 7}, 136, 3, 1, 1), conv_passes({2, 7, 9, 9}, 8, 3, 1, 1),
          conv_passes({2, 70, 7, 7}, 70, 3, 1, 1, 70), conv_passes({1, 24, 6, 6}, 24, 3, 1, 1, 6)})
        append(cases, with_bf16_images(passes));
    append(cases, rounded_convolutions());
    return cases;
}

Cases pool_cases() {
    Cases cases;
    for (const Extents& x : {Extents{2, 40, 17, 16}, Extents{1, 3, 9}, Extents{1, 17, 4, 5, 6}}) {
        append(cases, pool_passes(x, square(x, 3, 2, 1)));
        append(cases, pool_passes(x, square(x, 2, 3, 0)));
    }
    append(cases, pool_passes({1, 70, 13, 14}, square({1, 70, 13, 14}, 3, 1, 1)));
    append(cases, pool_passes({2, 19, 9, 8}, {{3, 2}, {2, 1}, {2, 3}, {3, 0}, {1, 2}}));
    append(cases, pool_passes({1, 5, 4}, square({1, 5, 4}, 2, 1, 3)));
    append(cases, pool_passes({2, 18, 31}, square({2, 18, 31}, 3, 2, 1),
                              {1, nan, nan, 2, infinity, -infinity, -infinity, -infinity, -infinity, 0, 0}));
    append(cases, pool_passes({2, 3, 1001}, square({2, 3, 1001}, 3, 2, 1)));
    append(cases, in_halves({cases[0], cases[2], cases[3], cases[4]}));
    append(cases, in_type({cases[0], cases[2], cases[3], cases[4]}, DType::BF16));
    append(cases, pool_passes({1, 4, 13, 14}, square({1, 4, 13, 14}, 12, 1, 0)));
    append(cases, in_type({cases[0], cases[1]}, DType::I8));
    append(cases, in_type({cases[5], cases[7], cases[8]}, DType::F64));
    append(cases, rounded_pools());
    return cases;
}

Cases indexing_cases() {
    Cases cases;
    for (const DType dtype : {DType::F32, DType::F16, DType::I64, DType::Bool}) {
        add_lookups(cases, dense({3, 7, 5}, dtype), 11, {0, 1, 2});
        add_lookups(cases, ordered({3, 7, 5}, {2, 0, 1}, dtype), 11, {1, 2, 0});
    }
    add_lookups(cases, dense({1, 50, 100}), 500, {0, 1, 2});
    add_lookups(cases, dense({4, 9, 1}), 1500, {0, 1, 2});
    add_lookups(cases, dense({1, 300, 2}), 5000, {0, 1, 2});
    add_lookups(cases, dense({2, 2, 8}), 1100, {0, 1, 2});  // hundreds of updates for each place
    add_lookups(cases, dense({2, 5, 16}, DType::BF16), 1, {0, 1, 2});
    add_lookups(cases, dense({1, 5, 300}, DType::F16), 9, {0, 1, 2});
    add_lookups(cases, broadcast(dense({}), {2, 40, 33}), 20, {0, 1, 2});

    const View x = dense({2, 9, 3});
    cases.push_back({{kernel::Cumulate{Combine::Sum}, {x}, {x}, "sum"}});
    cases.push_back({{kernel::TopK{true}, {x}, {dense({2, 4, 3}, DType::I64)}, "largest"}});
    cases.push_back({{kernel::TopK{false}, {x}, {dense({2, 9, 3}, DType::I64)}, "smallest"}});
    const View lines = dense({3, 77, 2});
    const std::vector<double> unordered{2, nan, -1, infinity, 2, 0, nan, -infinity, 5, -0.0, 3};
    for (const bool largest : {true, false})
        cases.push_back({{kernel::TopK{largest}, {lines}, {dense({3, 40, 2}, DType::I64)}, "with NaN"},
                         {{0, unordered}}});
    const Cases totals{
        {{kernel::Cumulate{Combine::Product}, {x}, {x}, "product"}},
        {{kernel::Cumulate{Combine::Max}, {lines}, {ordered(lines.shape, {2, 1, 0})}, "maximum"}},
        {{kernel::TopK{true}, {lines}, {dense({3, 1, 2}, DType::I64)}, "the largest"}}};
    for (const DType dtype : {DType::F32, DType::F16, DType::I8}) append(cases, in_type(totals, dtype));
    const View many = dense({40, 100, 5});
    cases.push_back({{kernel::Cumulate{Combine::Sum}, {many}, {many}, "among threads"}});
    cases.push_back({{kernel::TopK{true}, {many}, {dense({40, 3, 5}, DType::I64)}, "among threads"}});
    for (const int64_t n : {1, 63, 64, 30001}) {
        cases.push_back({{kernel::Random{7, n / 8 * 4},
                          {dense({2}, DType::I64)},
                          {dense({n})},
                          fmt::format("{} numbers", n)},
                         {{0, {0x1234'5678'9abc, 41}}}});
    }
    append(cases, rounded_indexing());
    return cases;
}

}  // namespace ortrain::cases
