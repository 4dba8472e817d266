#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <random>

#include "kernels/cases/map_builder.h"
#include "kernels/cases/rounding.h"

namespace ortrain::cases {
namespace {

using enum ScalarOp;
using enum DType;

constexpr std::array all_types{F32, F64, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool};
constexpr std::array all_reductions{Combine::Sum, Combine::Product, Combine::Max, Combine::Min};

std::vector<double> special_values(DType dtype) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    std::vector<double> values{0, 1, 2, 3, 7, 100, 127, 128, 255, 0x1p15, 0x1p31, 0x1p31 - 1, 0x1p63};
    if (is_float(dtype)) {
        values.insert(values.end(), {1e-12, 1e-4, 0.3, 0.5, 0.99, 1.5, 2.5, 3.9, 4.1, 20, 80, 88.5, 7e4, 3e38,
                                     infinity, std::numeric_limits<double>::quiet_NaN()});
    }
    for (size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
    return values;
}

bool is_defined(ScalarOp op, DType dtype) {
    if (op == Not) return dtype == Bool;
    if (op == And || op == Or || op == Xor) return !is_float(dtype);
    if (dtype == Bool) return op == Max || op == Min || op == Where || is_comparison(op);
    return is_float(dtype) || !needs_floats(op);
}

/// On every pair of special values.
Case operation(ScalarOp op, DType dtype) {
    const std::vector<double> values = special_values(dtype);
    const int64_t n = std::ssize(values);
    const Extents shape{arity(op) == 1 ? 1 : n, n};
    MapBuilder map(fmt::format("{} of {}", op, dtype), shape);
    const int a = map.input(dense({n}, dtype), values);
    if (arity(op) == 1) return map.output(map.apply(op, a), dense(shape)).done();
    const int b = map.input(dense({n, 1}, dtype), values);
    const int result = op == Where ? map.apply(op, map.input(dense(shape, Bool)), a, b) : map.apply(op, a, b);
    return map.output(result, dense(shape)).done();
}

Case conversion(DType from, DType to) {
    MapBuilder map(fmt::format("Cast from {} to {}", from, to), {71});
    std::vector<double> values = special_values(from);
    return map.output(map.cast(map.input(dense({71}, from), values), to), dense({71})).done();
}

/// A quantizer's casts and roundings, on numbers that every vector instruction can convert. Some wrap.
Case quantization(DType levels) {
    std::vector<double> values;
    for (int i = 0; i < 271; ++i) values.push_back((i - 135) * 2.25);
    const Extents shape{7, 77};
    MapBuilder map(fmt::format("quantization to {}", levels), shape);
    const int x = map.input(sliced(dense({7, 80}), 1, 0, 77), values);
    int sum =
        map.apply(Add, map.cast(map.cast(x, levels), F32), map.cast(map.input(dense(shape, levels)), F32));
    for (const ScalarOp op : {Round, Floor, Ceil})
        sum = map.apply(Sub, map.apply(op, x), map.apply(Add, sum, sum));
    return map.output(sum, dense(shape)).done();
}

Case sweep(ScalarOp op, double from, double to) {
    constexpr int64_t n = 4001;
    std::vector<double> values;
    for (int64_t i = 0; i < n; ++i) values.push_back(from + (to - from) * i / (n - 1));
    MapBuilder map(fmt::format("{} from {} to {}", op, from, to), {n});
    return map.output(map.apply(op, map.input(dense({n}), values)), dense({n})).done();
}

Case power(double exponent) {
    MapBuilder map(fmt::format("Pow by {}", exponent), {64});
    const int x = map.input(dense({64}), special_values(F32));
    return map.output(map.apply(Pow, x, map.number(exponent)), dense({64})).done();
}

/// Along each set of axes.
void add_reductions(Cases& cases, const Extents& shape, DType dtype, Combine combine,
                    const std::vector<double>& values = {}) {
    for (int axes = 0; axes < 1 << shape.size(); ++axes) {
        Extents kept = shape;
        for (size_t axis = 0; axis < shape.size(); ++axis)
            kept[axis] = (axes >> axis & 1) != 0 ? 1 : shape[axis];
        MapBuilder map(fmt::format("Combine {} of {} to {}", static_cast<int>(combine), dtype, kept), shape);
        cases.push_back(map.output(map.input(dense(shape, dtype), values), dense(kept), combine).done());
    }
}

/// The way a norm's backward pass looks, with `statistics` the shape of its sums.
Case norm(const Extents& shape, const Extents& statistics) {
    MapBuilder map(fmt::format("norm by {}", statistics), shape);
    const int dy = map.input(dense(shape));
    const int scale = map.apply(Abs, map.apply(Add, map.input(dense(statistics)), map.number(1)));
    const int x =
        map.apply(Mul, map.apply(Sub, map.input(dense(shape)), map.input(dense(statistics))), scale);
    map.output(x, dense(shape)).output(dy, dense(statistics), Combine::Sum);
    return map.output(map.apply(Mul, x, dy), dense(statistics), Combine::Sum).done();
}

/// Every output is computed before the last read of each input.
Case state_update(int64_t n) {
    MapBuilder map("state update", {n});
    const int weight = map.input(dense({n}));
    const int moment = map.input(dense({n}));
    const int gradient = map.input(dense({n}));
    const int new_moment = map.apply(Add, map.apply(Mul, moment, map.input(dense({}))), gradient);
    const int new_weight =
        map.apply(Sub, map.apply(Mul, weight, new_moment), map.apply(Max, moment, gradient));
    return map.output(new_weight, dense({n}))
        .output(new_moment, dense({n}))
        .output(weight, dense({n}))
        .done();
}

/// Halfway cases, the largest numbers and NaN, rounded within an expression and as they are stored. The first
/// output is float32, so that a wrong last bit of the rounding shows.
Case roundings(const Extents& shape) {
    std::vector<double> values = special_values(F32);
    for (int i = 0; i < 40; ++i) values.push_back((i % 2 == 0 ? 1 : -1) * (1 + i * 0x1p-10));
    MapBuilder map("roundings to bfloat16", shape);
    const int x = map.apply(Neg, map.input(dense(shape), values));
    map.output(map.apply(Abs, map.cast(map.cast(x, BF16), F32)), dense(shape));
    Case test = map.output(x, dense(shape)).done();
    test.kernel.outputs[1].dtype = BF16;
    return test;
}

Case picked_label(int64_t rows, int64_t classes, DType dtype) {
    MapBuilder map("picked label", {rows, classes});
    const int hit = map.apply(Equal, map.input(dense({classes}, dtype)), map.input(dense({rows, 1}, dtype)));
    const int picked = map.apply(Where, hit, map.input(dense({rows, classes})), map.number(0));
    map.output(map.cast(hit, I64), dense({rows, 1}), Combine::Sum);
    return map.output(picked, dense({rows, 1}), Combine::Sum).done();
}

Case copy(const View& from, const View& to) {
    MapBuilder map(fmt::format("copy from strides {} to {}", from.strides, to.strides), to.shape);
    return map.output(map.input(from), to).done();
}

/// So many values are live at once that they do not fit on the stack.
Case crowded() {
    MapBuilder map("crowded", {3000});
    std::vector<int> live{map.input(dense({3000}))};
    for (int i = 0; i < 100; ++i) live.push_back(map.apply(Add, live[0], map.number(i)));
    int sum = live[0];
    for (const int value : live) sum = map.apply(Add, sum, value);
    return map.output(sum, dense({3000})).output(sum, dense({1}), Combine::Sum).done();
}

class RandomMap {
public:
    explicit RandomMap(int seed)
        : random_(seed), shape_(random_shape()), map_(fmt::format("seed {}", seed), shape_) {}

    Case build() {
        numbers_ = {map_.input(random_view(shape_, F32))};
        truths_ = {map_.apply(Less, numbers_[0], map_.number(1))};
        for (int64_t i = below(14); i > 0; --i) add_value();
        const Extents kept = some_axes_of(shape_);
        for (int64_t i = below(3); i >= 0; --i) {
            const int value = below(5) == 0 ? pick(truths_) : i == 0 ? numbers_.back() : pick(numbers_);
            const Combine combine = pick(std::array{Combine::Replace, Combine::Replace, Combine::Replace,
                                                    Combine::Sum, Combine::Sum, Combine::Max, Combine::Min});
            map_.output(value, random_view(combine == Combine::Replace ? shape_ : kept, F32), combine);
        }
        return map_.done();
    }

private:
    int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

    template <class Choices>
    Choices::value_type pick(const Choices& choices) {
        return choices[below(choices.size())];
    }

    Extents random_shape() {
        Extents shape;
        const int64_t most = below(8) == 0 ? 40000 : 3000;
        for (int tries = 0; tries < 5; ++tries) {
            const int64_t extent = pick(std::array{1, 2, 3, 5, 16, 17, 32, 48, 100, 600, 1024, 2100});
            if (element_count(shape) * extent <= most) shape.push_back(extent);
        }
        std::ranges::shuffle(shape, random_);
        return shape;
    }

    Extents some_axes_of(Extents shape) {
        for (int64_t& extent : shape) extent = below(2) == 0 ? 1 : extent;
        return shape;
    }

    /// Often dense; else permuted, or with gaps along one axis, which may run backwards.
    View random_view(const Extents& shape, DType dtype) {
        AxisOrder order = row_major_order(static_cast<int>(shape.size()));
        if (below(4) == 0) std::ranges::shuffle(order, random_);
        if (shape.empty() || below(4) > 0) return ordered(shape, order, dtype);
        const auto axis = static_cast<int>(below(shape.size()));
        Extents larger = shape;
        larger[axis] *= 2;
        const int64_t step = pick(std::array{1, 2, -1, -2});
        return sliced(ordered(larger, order, dtype), axis, step < 0 ? larger[axis] - 1 : 0, shape[axis],
                      step);
    }

    int random_input() {
        const DType dtype = pick(std::array{F32, F32, F32, F32, F32, F32, F64, F16, BF16, I32, I64, Bool});
        const int loaded = map_.input(random_view(below(2) == 0 ? shape_ : some_axes_of(shape_), dtype));
        return dtype == F32 ? loaded : map_.cast(loaded, F32);
    }

    void add_value() {
        const int a = below(2) == 0 ? numbers_.back() : pick(numbers_);
        const int b = below(2) == 0 ? random_input() : pick(numbers_);
        switch (below(8)) {
            case 0: numbers_.push_back(map_.apply(pick(std::array{Neg, Abs, Sign, Relu}), b)); break;
            case 1: numbers_.push_back(map_.apply(Where, pick(truths_), a, b)); break;
            case 2: numbers_.push_back(map_.apply(Mul, a, random_input())); break;
            case 3: truths_.push_back(map_.apply(pick(std::array{Equal, Less, LessOrEqual}), a, b)); break;
            case 4: numbers_.push_back(map_.apply(Sub, b, a)); break;
            case 5: numbers_.push_back(b); break;
            default: numbers_.push_back(map_.apply(pick(std::array{Add, Add, Sub, Max, Min}), a, b));
        }
    }

    std::mt19937 random_;
    Extents shape_;
    MapBuilder map_;
    std::vector<int> numbers_;
    std::vector<int> truths_;
};

}  // namespace

Cases scalar_op_cases() {
    Cases cases;
    for (const DType dtype : all_types) {
        for (const DType to : all_types) cases.push_back(conversion(dtype, to));
        for (auto op = Neg; op <= Where; op = static_cast<ScalarOp>(static_cast<int>(op) + 1)) {
            if (is_defined(op, dtype)) cases.push_back(operation(op, dtype));
        }
        for (const Combine combine : all_reductions) add_reductions(cases, {2, 19}, dtype, combine);
    }
    for (const Combine combine : {Combine::Max, Combine::Min}) {
        add_reductions(cases, {7, 23}, F32, combine, special_values(F32));
    }
    for (const DType levels : {I8, U8, I16, I32}) cases.push_back(quantization(levels));
    for (const ScalarOp op : {Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Erf, Sqrt, Sin, Cos}) {
        for (const double limit : {1e-3, 5.0, 87.0}) cases.push_back(sweep(op, -limit, limit));
    }
    for (const double exponent : {1.0, 2.0, 3.0, 0.5, -1.0}) cases.push_back(power(exponent));
    return cases;
}

Cases map_layout_cases() {
    Cases cases{crowded(), norm({}, {}), picked_label(5, 5027, I64), picked_label(70, 10, I32)};
    for (const int64_t n : {1, 15, 16, 1000, 40000}) cases.push_back(state_update(n));
    for (const int64_t n : {3, 16, 100, 384, 2048, 9001}) {
        const int64_t rows = 20000 / n;
        cases.push_back(norm({rows, n}, {1, n}));
        cases.push_back(norm({rows, n}, {rows, 1}));
    }
    // Short rows that the CPU joins: those of a batch norm, and of a group norm.
    for (const int64_t n : {3, 21, 58}) cases.push_back(norm({16 * (800 / n + 16), n}, {1, n}));
    cases.push_back(norm({2, 170, 8, 4}, {2, 1, 8, 1}));
    cases.push_back(norm({500, 21}, {500, 1}));
    add_reductions(cases, {70, 6, 21}, F32, Combine::Max, special_values(F32));
    add_reductions(cases, {5, 3, 67, 48}, F32, Combine::Sum);
    add_reductions(cases, {3, 17000}, I64, Combine::Min);
    cases.push_back(copy(dense({2, 3, 31, 33}), image({2, 3, 31, 33})));
    cases.push_back(copy(image({2, 3, 31, 33}), dense({2, 3, 31, 33})));
    cases.push_back(copy(ordered({130, 96}, {1, 0}), dense({130, 96})));
    cases.push_back(copy(ordered({2, 3, 37, 32}, {0, 2, 1, 3}), dense({2, 3, 37, 32})));
    cases.push_back(copy(dense({2, 1, 1, 32}), dense({2, 3, 32, 32})));
    cases.push_back(copy(dense({2, 1, 32, 32}, Bool), dense({2, 3, 32, 32})));
    cases.push_back(copy(dense({}), dense({70001})));
    cases.push_back(norm({2, 40000}, {2, 1}));
    for (const Case& narrow :
         in_halves({state_update(64), norm({300, 48}, {1, 48}), norm({3, 1024}, {3, 1})}))
        cases.push_back(narrow);
    for (const Case& narrow :
         in_halves({state_update(1030), norm({100, 24}, {1, 24}), norm({400, 24}, {1, 24})}))
        cases.push_back(narrow);
    for (const Case& narrow : in_halves({copy(ordered({50, 70}, {1, 0}), dense({50, 70})),
                                         copy(ordered({1, 50, 70}, {0, 2, 1}), dense({3, 50, 70}))}))
        cases.push_back(narrow);
    for (const int64_t n : {256, 263}) cases.push_back(roundings({n}));

    Cases real{state_update(1030), norm({100, 24}, {1, 24}), norm({52, 384}, {52, 1}),
               norm({200, 100}, {1, 100}), copy(ordered({130, 96}, {1, 0}), dense({130, 96}))};
    std::ranges::copy(in_halves({real[0], real[1]}), back_inserter(real));
    add_reductions(real, {2, 19}, F32, Combine::Product);
    add_reductions(real, {2, 19}, F64, Combine::Sum);
    std::ranges::copy(with_rounding_bounds(real), back_inserter(cases));
    return cases;
}

Cases random_map_cases() {
    Cases cases;
    for (int seed = 0; seed < 300; ++seed) cases.push_back(RandomMap(seed).build());
    // As mixed precision has them, with bfloat16 standing in for float32 wherever it is not a total.
    for (int seed = 0; seed < 50; ++seed) {
        Case test = cases[seed];
        for (auto* views : {&test.kernel.inputs, &test.kernel.outputs}) {
            for (View& view : *views) {
                if (view.dtype == F32 && distinct_elements(view) == view.size()) view.dtype = BF16;
            }
        }
        test.kernel.origin += ", in bfloat16";
        cases.push_back(test);
    }
    // 30 of each sort again, which costs a provider no new kernel.
    std::ranges::copy(with_rounding_bounds({cases.begin() + 270, cases.begin() + 330}), back_inserter(cases));
    return cases;
}

}  // namespace ortrain::cases
