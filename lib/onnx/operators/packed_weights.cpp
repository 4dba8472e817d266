// Weights that are stored in a few bits each, with a scale for each block.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/dequantize.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// The weights are [N, K], in blocks along K that each have a scale and a zero point.
Value matmul_n_bits(Call& call) {
    call.ignore("accuracy_level");  // the least that will do
    const int64_t inputs = call.integer("K");
    const int64_t outputs = call.integer("N");
    const int64_t block = call.integer("block_size");
    const int bits = packed_bits(call, "bits");
    require(inputs > 0 && outputs > 0 && block > 0, "'K', 'N' and 'block_size' must be positive");
    const Dim blocks = ceil_div(inputs, block);
    const auto bytes_of_rows = [&](int index, const Dim& count) {
        const DType dtype = call.input(index).dtype();
        require(dtype == DType::U8, "packed numbers must be uint8, not {}", dtype);
        return reshape(call.input(index), {outputs, ceil_div(count * bits, 8)});
    };
    // Input 4 names the block of each column, which is then a block of its own.
    const auto table = [&](Value per_block) {
        const Value rows = cast(reshape(per_block, {outputs, blocks}), DType::F32);
        return call.has_input(4) ? slice(gather(rows, call.input_of_rank(4, 1), 1), 1, 0, inputs) : rows;
    };
    Value zero = scalar(call.graph(), DType::F32, std::exp2(bits - 1));
    if (call.has_input(3)) {
        zero = table(is_float(call.input(3).dtype())
                         ? call.input(3)
                         : slice(unpack_bits(bytes_of_rows(3, blocks), bits), 1, 0, blocks));
    }
    const Value weights = dequantize(bytes_of_rows(1, blocks * block), table(call.input(2)), zero,
                                     {bits, inputs, 1, call.has_input(4) ? 1 : block});
    const Value x = call.input();
    const Value y = matmul(x, matrix_transpose(cast(weights, x.dtype())));
    return call.has_input(5) ? y + call.input_of_rank(5, 1) : y;
}

/// The numbers in the bytes along the last axis, as float32.
Value unpacked(Value bytes, int bits) {
    const Value numbers = unpack_bits(flatten(bytes, 0, bytes.rank() - 1), bits);
    Shape shape = bytes.shape();
    shape.back() = numbers.dim(1);
    return reshape(numbers, shape);
}

/// It looks the codes up first, so that only those rows are ever widened.
Value gather_block_quantized(Call& call) {
    const Value table = call.input();
    require(is_integer(table.dtype()) && size_of(table.dtype()) == 1, "cannot dequantise {}", table.dtype());
    const int rank = table.rank();
    const int rows = normalize_axis(call.integer("gather_axis", 0), rank);
    const int blocked = normalize_axis(call.integer("quantize_axis", 1), rank);
    const int64_t block = call.integer("block_size", 128);
    require(block > 0, "'block_size' must be positive");
    const int bits = packed_bits(call, "bits");
    const bool is_packed = !call.flag("ortrain.widened");  // which decoding says of a table of int4 or uint4
    const Value indices = call.input(1);
    const bool looks_up_first = rows != blocked && (!is_packed || rows != rank - 1);

    const auto part = [&](int index) {
        const Value whole = call.input_of_rank(index, rank);
        return looks_up_first ? gather(whole, indices, rows) : whole;
    };
    const auto numbers = [&](int index) {
        return is_packed ? unpacked(part(index), bits) : cast(part(index), DType::F32);
    };
    const Value codes = numbers(0);
    const Value scales = cast(part(2), DType::F32);
    const int axis = blocked > rows ? blocked + codes.rank() - rank : blocked;
    Shape expected = codes.shape();
    expected[axis] = ceil_div(codes.dim(axis), block);
    require(scales.shape() == expected, "it needs a scale for each block of {}", block);
    const auto per_element = [&](Value blocks) {
        return slice(repeat_each(blocks, axis, block), axis, 0, codes.dim(axis));
    };
    const Value zero = call.has_input(3)
                           ? per_element(slice(numbers(3), -1, 0, scales.dim(-1)))
                           : scalar(call.graph(), DType::F32, is_packed ? std::exp2(bits - 1) : 0);
    const Value y = cast((codes - zero) * per_element(scales), call.input(2).dtype());
    return looks_up_first ? y : gather(y, indices, rows);
}

/// What the sixteen codes of bitsandbytes' FP4 and NF4 stand for (Dettmers et al., 2023).
Tensor codebook(int64_t type) {
    require(type == 0 || type == 1, "'quant_type' is {}, and must be 0 or 1", type);
    if (type == 1) {
        return Tensor::of<float>(
            {16}, {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
                   0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1});
    }
    std::vector<float> values;
    for (const float sign : {1.0F, -1.0F}) {
        for (const float size : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F})
            values.push_back(sign * size / 12);
    }
    return Tensor::of({16}, values);
}

/// The weights are [N, K], in blocks that run on from row to row, with a byte's high half first.
Value matmul_bnb4(Call& call) {
    call.ignore("training_mode");
    const Shape shape{call.integer("N"), call.integer("K")};
    const int64_t block = call.integer("block_size");
    require(block > 0 && shape[0].constant() > 0 && shape[1].constant() > 0,
            "'K', 'N' and 'block_size' must be positive");
    require(call.input(1).dtype() == DType::U8, "packed numbers must be uint8, not {}",
            call.input(1).dtype());
    const Value x = call.input();
    const auto as_matrix = [&](Value all) {
        return reshape(slice(flatten(all), 0, 0, product(shape)), shape);
    };
    const Value codes = as_matrix(flip(unpacked(unsqueeze(flatten(call.input(1)), {1}), 4), 1));
    const Value values = constant(call.graph(), codebook(call.integer("quant_type")).cast(x.dtype()));
    const Value weights =
        gather(values, cast(codes, DType::I64), 0) * as_matrix(repeat_each(flatten(call.input(2)), 0, block));
    return matmul(x, call.flag("transB", true) ? matrix_transpose(weights) : weights);
}

/// 1, 2, 4, ... for a number of that many bits.
Value bit_values(Graph& graph, int64_t bits) { return pow(2, iota(graph, bits)); }

/// Reads each row along the last axis as a stream of bits, the lowest first, and cuts it into `count`
/// numbers.
Value regrouped(Value x, int64_t from_bits, int64_t to_bits, const Dim& count) {
    const Value shifted = unsqueeze(cast(x, DType::I64), {-1}) / bit_values(x.graph(), from_bits);
    const Value stream = flatten(pointwise(ScalarOp::Rem, {shifted, 2}), x.rank() - 1, x.rank() + 1);
    Shape shape = x.shape();
    shape.back() = count;
    shape.emplace_back(to_bits);
    const Value bits = reshape(pad_axis(stream, x.rank() - 1, 0, count * to_bits - stream.dim(-1)), shape);
    return squeeze(reduce_sum(bits * bit_values(x.graph(), to_bits), {-1}), {-1});
}

template <bool packs>
Value repack(Call& call) {
    if (call.has("radix")) throw unsupported("ortrain does not implement 'radix'; pack the codes by 'bits'");
    const int64_t bits = call.integer("bits");
    require(bits >= 1 && bits <= 8, "'bits' is {}, and must be from 1 to 8", bits);
    const int axis = call.axis(call.input().rank(), -1);
    const Value x = move_axis(call.input(), axis, -1);
    const DType words = packs ? call.dtype("output_type", DType::U8) : x.dtype();
    require(words == DType::U8 || words == DType::U32, "words must be uint8 or uint32, not {}", words);
    const int64_t width = 8 * size_of(words);
    require(packs || !provably_differ(x.dim(-1), ceil_div(call.input_dim(1) * bits, width)),
            "its number of words does not fit its count of codes");
    const Value y = packs ? cast(regrouped(x, bits, width, ceil_div(x.dim(-1) * bits, width)), words)
                          : cast(regrouped(x, width, bits, call.input_dim(1)), DType::U8);
    return move_axis(y, -1, axis);
}

}  // namespace

OperatorTable packed_weight_operators() {
    OperatorTable table = in_onnxruntime_domain({
        {"GatherBlockQuantized", gather_block_quantized, Differentiable::No},
        {"MatMulNBits", matmul_n_bits},
        {"MatMulBnb4", matmul_bnb4},
    });
    table.insert(table.end(),
                 {{"Pack", repack<true>, Differentiable::No}, {"Unpack", repack<false>, Differentiable::No}});
    return table;
}

}  // namespace ortrain
