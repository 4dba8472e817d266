// Dropout and the random generators.

#include <bit>
#include <numbers>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// Every node draws from a stream of its own under the run's seed. A seed on the node picks another stream.
Value draw(Call& call, Shape shape) {
    const auto seed = std::bit_cast<uint32_t>(static_cast<float>(call.number("seed", 0)));
    return random_uniform(call.graph(), std::move(shape), call.surroundings().fresh_stream() + seed);
}

/// The share of elements to drop, as a float32 scalar; no value where none is.
Value dropout_ratio(Call& call) {
    Value ratio = scalar(call.graph(), DType::F32, call.opset() < 12 ? call.number("ratio", 0.5) : 0.5);
    Value training;
    if (call.opset() >= 12) {
        if (call.has_input(1)) ratio = cast(as_scalar(call.input(1)), DType::F32);
        if (call.has_input(2)) training = as_scalar(call.input(2));
    }
    if (call.options().dropout == ImportOptions::Mode::Inference) return {};
    if (call.options().dropout == ImportOptions::Mode::AsExported) {
        if (!training) return {};
        ratio = where(training, ratio, 0);
    }
    const auto fixed = as_tensor(ratio, call.options().evaluate);
    if (!fixed) return stop_gradient(ratio);  // which ONNX declares non-differentiable
    require(fixed->number() >= 0 && fixed->number() < 1, "the ratio is {}, and must lie in [0, 1)",
            fixed->number());
    return fixed->number() == 0 ? Value() : constant(call.graph(), *fixed);
}

Values dropout(Call& call) {
    call.ignore("seed");  // where nothing is dropped
    const Value x = call.input();
    const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
    const Value ratio = dropout_ratio(call);
    if (!ratio) return {x, full(call.graph(), {mask_type, x.shape()}, 1)};
    const Value kept = draw(call, x.shape()) >= ratio;
    return {where(kept, x * cast(1 / (1 - ratio), x.dtype()), 0), cast(kept, mask_type)};
}

Value uniform(Call& call, const Shape& shape) {
    const double low = call.number("low", 0);
    return low + (call.number("high", 1) - low) * draw(call, shape);
}

/// By the Box-Muller transform.
Value normal(Call& call, const Shape& shape) {
    const Value radius = sqrt(-2 * log(1 - draw(call, shape)));
    const Value angle = 2 * std::numbers::pi * draw(call, shape);
    return call.number("mean", 0) + call.number("scale", 1) * radius * cos(angle);
}

using Distribution = Value (*)(Call&, const Shape&);

template <Distribution distribution>
Value of_shape(Call& call) {
    return cast(distribution(call, to_shape(call.integers("shape"))), call.dtype("dtype", DType::F32));
}

template <Distribution distribution>
Value like_input(Call& call) {
    return cast(distribution(call, call.input().shape()), call.dtype("dtype", call.input().dtype()));
}

Value bernoulli(Call& call, const Shape& shape) { return draw(call, shape) < cast(call.input(), DType::F32); }

/// A sample's class is the number of cumulative probabilities that its draw reaches.
Value multinomial(Call& call) {
    const Value logits = cast(call.input_of_rank(0, 2), DType::F32);
    const Value reached = unsqueeze(cumulate(Combine::Sum, softmax(logits, 1), 1), {1});
    const Value total = slice(reached, 2, logits.dim(1) - 1, 1);  // rounding leaves it near 1
    const Value draws = total * draw(call, {logits.dim(0), call.integer("sample_size", 1), 1});
    const Value classes = reduce_sum(cast(reached <= draws, DType::I64), {2});
    return cast(squeeze(classes, {2}), call.dtype("dtype", DType::I32));
}

}  // namespace

OperatorTable random_operators() {
    constexpr auto no_gradient = Differentiable::No;
    return {
        {"Dropout", dropout},
        {"RandomUniform", of_shape<uniform>, no_gradient},
        {"RandomUniformLike", like_input<uniform>, no_gradient},
        {"RandomNormal", of_shape<normal>, no_gradient},
        {"RandomNormalLike", like_input<normal>, no_gradient},
        {"Bernoulli", like_input<bernoulli>, no_gradient},
        {"Multinomial", multinomial, no_gradient},
    };
}

}  // namespace ortrain
