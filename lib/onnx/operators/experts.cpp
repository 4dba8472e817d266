// Mixtures of experts. Each expert's matmuls are masked, so they leave out the tokens that did not choose it.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/dequantize.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

constexpr int64_t most_experts = 4096;

int64_t count_experts(const Dim& dim) {
    const int64_t experts = fixed_size(dim, "the number of experts");
    require(experts >= 1 && experts <= most_experts, "it has {} experts, and can have 1 to {}", experts,
            most_experts);
    return experts;
}

/// Nothing may depend on the rows that are not wanted.
Value project(Value x, Value weights, Value wanted) {
    return is_concrete(x.shape()) ? x.graph().add(op::MaskedMatMul{}, {x, weights, wanted})
                                  : matmul(x, weights);
}

/// [tokens, 1], from the experts that each token chose.
Value chose(Value choices, int64_t expert) {
    return reduce_max(cast(equal(choices, static_cast<double>(expert)), DType::I32), {1}) > 0;
}

Value grouped_matmul(Call& call) {
    const Value x = call.input_of_rank(0, 2);
    const Value weights =
        call.flag("transB") ? matrix_transpose(call.input_of_rank(1, 3)) : call.input_of_rank(1, 3);
    const Value choices = call.input_of_rank(2, 2);
    Value y = full(call.graph(), {x.dtype(), {x.dim(0), choices.dim(1), weights.dim(2)}}, 0);
    for (int64_t group = 0; group < count_experts(weights.dim(0)); ++group) {
        const Value own = project(x, element_at(weights, 0, group), flatten(chose(choices, group)));
        y = where(unsqueeze(equal(choices, static_cast<double>(group)), {2}), unsqueeze(own, {1}), y);
    }
    return call.has_input(3) ? y + gather(call.input_of_rank(3, 2), choices, 0) : y;
}

/// One expert of onnxruntime's MoE or QMoE: layer 0 goes up, layer 1 down, and layer 2 is gated by layer 0.
class Expert {
public:
    Expert(Call& call, bool is_quantized, int64_t number, Value wanted)
        : call_(call), is_quantized_(is_quantized), number_(number), wanted_(wanted) {}

    Value operator()(Value x) const { return apply(1, activated(x)); }

private:
    int first_input(int layer) const { return 2 + layer * (is_quantized_ ? 3 : 2); }

    Value own(int input) const {
        const Value all = call_.input(input);
        require(all.rank() >= 2 && all.dim(0) == call_.input(1).dim(1),
                "input {} must have a part for each expert", input);
        return element_at(all, 0, number_);
    }

    /// [outputs, inputs]. Older files declare the transposed shape, for the same order of elements.
    Value weights(int layer, const Dim& inputs) const {
        const Value stored = own(first_input(layer));
        const int bits = is_quantized_ ? packed_bits(call_, "expert_weight_bits") : 8;
        const Dim width = ceil_div(inputs * bits, 8);
        require(width != 0, "a layer has no inputs");
        const Value rows = reshape(stored, {floor_div(product(stored.shape()), width), width});
        return is_quantized_ ? dequantized(layer, rows, bits, fixed_size(inputs, "a layer's width")) : rows;
    }

    Value dequantized(int layer, Value codes, int bits, int64_t columns) const {
        require(codes.dtype() == DType::U8, "packed numbers must be uint8, not {}", codes.dtype());
        const Value given = cast(own(first_input(layer) + 1), DType::F32);
        const int64_t stated = call_.integer("block_size", 0);
        const int64_t block = given.rank() == 2 && stated > 0 ? stated : columns;
        const Value scales = reshape(given, {codes.dim(0), ceil_div(columns, block)});
        Value zero = scalar(call_.graph(), DType::F32, std::exp2(bits - 1));
        if (const int input = 11 + layer; call_.has_input(input)) {
            const Value bytes = own(input);
            const Value numbers = unpack_bits(flatten(bytes, 0, bytes.rank() - 1), bits);
            zero = reshape(slice(numbers, 1, 0, given.dim(-1)), scales.shape());
        }
        return dequantize(codes, scales, zero, {bits, columns, 1, block});
    }

    Value apply(int layer, Value x) const {
        const Value y = project(x, matrix_transpose(cast(weights(layer, x.dim(1)), x.dtype())), wanted_);
        const int bias = first_input(layer + 1) - 1;
        return call_.has_input(bias) ? y + own(bias) : y;
    }

    Value activated(Value x) const {
        const std::string_view name =
            call_.choice("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
        const Value up = apply(0, x);
        const Value linear = call_.has_input(first_input(2)) ? apply(2, x) : Value();
        if (name == "swiglu" || name == "geglu") return gated(name, linear ? Values{up, linear} : halves(up));
        const Value y = name == "relu"    ? relu(up)
                        : name == "relu2" ? square(relu(up))
                        : name == "gelu"  ? tanh_gelu(up)
                        : name == "silu"  ? up * sigmoid(up)
                                          : up;
        return linear ? y * linear : y;
    }

    Values halves(Value both) const {
        const int64_t fusion = call_.integer("swiglu_fusion", 0);
        require(fusion == 1 || fusion == 2, "a gate needs a third layer, or a 'swiglu_fusion' of 1 or 2");
        const Dim half = floor_div(both.dim(1), 2);
        if (fusion == 2) return split_into(both, 1, {half, half});
        const Value pairs = reshape(both, {both.dim(0), half, 2});
        return {element_at(pairs, 2, 0), element_at(pairs, 2, 1)};
    }

    Value gated(std::string_view name, const Values& parts) const {
        Value gate = parts[0];
        Value linear = parts[1];
        if (name == "geglu") return tanh_gelu(gate) * linear;
        if (const double limit = call_.number("swiglu_limit", INFINITY); std::isfinite(limit)) {
            gate = where(gate > limit, limit, gate);
            linear = clip(linear, -limit, limit);
        }
        return gate * sigmoid(call_.number("activation_alpha", 1) * gate) *
               (linear + call_.number("activation_beta", 0));
    }

    Call& call_;
    bool is_quantized_;
    int64_t number_;
    Value wanted_;
};

/// [tokens, experts]: what each answer counts for, where it is chosen.
Value shares_of(Call& call, bool is_quantized, Value is_chosen) {
    constexpr int own_weights = 14;
    const bool normalizes = call.flag("normalize_routing_weights");
    if (is_quantized && call.has_input(own_weights)) {
        const Value weights = where(is_chosen, widened(call.input_of_rank(own_weights, 2)), 0);
        const Value total = reduce_sum(weights, {1});
        return normalizes ? weights / where(equal(total, 0), 1, total) : weights;
    }
    // On the CPU, onnxruntime's QMoE normalises whatever the attribute says.
    const Value scores = widened(call.input(1));
    return softmax(normalizes || is_quantized ? where(is_chosen, scores, -INFINITY) : scores, 1);
}

template <bool is_quantized>
Value mixture(Call& call) {
    for (const char* name : {"use_sparse_mixer", "swiglu_limit_after_activation", "weights_prepacked"}) {
        if (call.integer(name, 0) > 0)
            throw unsupported("ortrain does not implement '{}'; export the model without it", name);
    }
    // Only gates read the first four, and the last is the least that will do.
    for (const char* name :
         {"swiglu_fusion", "swiglu_limit", "activation_alpha", "activation_beta", "accuracy_level"})
        call.ignore(name);
    call.choice("quant_type", {"int"});
    require(call.input().rank() >= 2, "its tokens need an axis of their own");
    const Value x = flatten(call.input(), 0, call.input().rank() - 1);
    const Value scores = call.input_of_rank(1, 2);
    const int64_t experts = count_experts(scores.dim(1));
    require(is_float(x.dtype()), "its tokens must be floats, not {}", x.dtype());
    require(!provably_differ(scores.dim(0), x.dim(0)), "its router must score each token");
    const int64_t k = call.integer("k", 1);
    require(k >= 1 && k <= experts, "'k' is {}, and must be from 1 to {}", k, experts);
    const Value choices = top_k_indices(scores, 1, k, true);
    Values are_chosen;
    for (int64_t expert = 0; expert < experts; ++expert) are_chosen.push_back(chose(choices, expert));

    const Value shares = cast(shares_of(call, is_quantized, concat(are_chosen, 1)), x.dtype());
    Value y;
    for (int64_t expert = 0; expert < experts; ++expert) {
        const Value answer = Expert(call, is_quantized, expert, flatten(are_chosen[expert]))(x);
        const Value part = where(are_chosen[expert], answer, 0) * slice(shares, 1, expert, 1);
        y = y ? y + part : part;
    }
    return reshape(y, call.input().shape());
}

}  // namespace

OperatorTable expert_operators() {
    OperatorTable table = in_onnxruntime_domain({{"MoE", mixture<false>}, {"QMoE", mixture<true>}});
    table.push_back({"GroupedMatMul", grouped_matmul});
    return table;
}

}  // namespace ortrain
