#include "program/split.h"

namespace ortrain {
namespace {

using Splits = std::vector<Split>;

Split along_all(const Kernel& kernel, int axis) {
    return {std::vector(kernel.inputs.size(), axis), std::vector(kernel.outputs.size(), axis),
            kernel.outputs[0].shape[axis]};
}

Splits splits_of(const auto& /*kind*/, const Kernel& /*kernel*/) { return {}; }

Splits splits_of(const kernel::Map& /*map*/, const Kernel& kernel) {
    Splits splits;
    for (int axis = 0; axis < kernel.outputs[0].rank(); ++axis) splits.push_back(along_all(kernel, axis));
    return splits;
}

Splits splits_of(const kernel::MatMul& matmul, const Kernel& kernel) {
    const bool masked = matmul.skip == kernel::MatMul::Skip::UnwantedRows;
    const int m = kernel.outputs[0].rank() - 2;
    Split rows{{m, -1}, {m}, kernel.outputs[0].shape[m]};
    Split depth{{m + 1, m}, {-1}, kernel.inputs[1].shape[m]};
    if (matmul.adds) rows.inputs.push_back(m);
    if (masked) rows.inputs.push_back(0);
    if (matmul.quantization) rows.inputs.resize(kernel.inputs.size(), -1);
    if (matmul.adds) depth.inputs.push_back(-1);
    if (m > 0) return {along_all(kernel, 0), rows};
    return masked || matmul.quantization ? Splits{rows} : Splits{rows, depth};
}

Splits splits_of(const kernel::Attention& attention, const Kernel& kernel) {
    return kernel.outputs[0].rank() > 2 && !attention.is_packed ? Splits{along_all(kernel, 0)} : Splits{};
}

/// Under dropout, both passes would have to be divided alike.
Splits splits_of(const kernel::FlashAttention& attention, const Kernel& kernel) {
    return attention.options.dropout > 0 ? Splits{} : Splits{along_all(kernel, 0)};
}

Splits splits_of(const kernel::Conv& conv, const Kernel& kernel) {
    const int64_t images = kernel.inputs[0].shape[0];
    return {conv.pass == kernel::Conv::Pass::WeightGradient ? Split{{0, 0}, {-1}, images}
                                                            : Split{{0, -1}, {0}, images}};
}

Splits splits_of(const kernel::Pool& pool, const Kernel& kernel) {
    return pool.pass == kernel::Pool::Pass::MaxIndex ? Splits{} : Splits{along_all(kernel, 0)};
}

Splits splits_of(const kernel::Gather& /*gather*/, const Kernel& kernel) {
    return {{{0, -1}, {0}, kernel.outputs[0].shape[0]}, {{-1, 0}, {1}, kernel.outputs[0].shape[1]}};
}

Splits splits_of(const kernel::Scatter& /*scatter*/, const Kernel& kernel) {
    return {{{0, -1, 0}, {0}, kernel.outputs[0].shape[0]}, {{-1, 0, 1}, {-1}, kernel.inputs[1].shape[0]}};
}

Splits splits_of(const kernel::Random& /*random*/, const Kernel& kernel) {
    const int64_t size = kernel.outputs[0].size();
    return size % 4 == 0 ? Splits{{{-1}, {0}, size / 4}} : Splits{};
}

View on(View view, BufferId buffer) {
    view.buffer = buffer;
    return view;
}

}  // namespace

std::vector<Split> splits_of(const Kernel& kernel) {
    return std::visit([&](const auto& kind) { return splits_of(kind, kernel); }, kernel.kind);
}

bool is_outermost(const View& view, int axis, const Buffer& buffer) {
    if (!moves(view, axis) || view.strides[axis] * view.shape[axis] * size_of(view.dtype) != buffer.bytes)
        return false;
    int64_t lowest = view.offset;
    int64_t highest = view.offset;
    for (int other = 0; other < view.rank(); ++other) {
        if (other != axis)
            (view.strides[other] < 0 ? lowest : highest) += (view.shape[other] - 1) * view.strides[other];
    }
    return lowest >= 0 && highest < view.strides[axis];
}

Kernel piece_of(Kernel kernel, const Split& split, int64_t piece, int64_t pieces) {
    const auto cut = [&](std::vector<View>& views, const std::vector<int>& axes) {
        for (size_t i = 0; i < views.size(); ++i) {
            if (axes[i] < 0) continue;
            const int64_t count = views[i].shape[axes[i]] / pieces;
            views[i] = sliced(views[i], axes[i], piece * count, count);
        }
    };
    cut(kernel.inputs, split.inputs);
    cut(kernel.outputs, split.outputs);
    if (auto* random = std::get_if<kernel::Random>(&kernel.kind))
        random->first += piece * kernel.outputs[0].size();
    return kernel;
}

bool continue_from(Kernel& piece, BufferId total) {
    const View earlier = on(piece.outputs[0], total);
    if (std::holds_alternative<kernel::Scatter>(piece.kind)) {
        piece.inputs[0] = earlier;
        return true;
    }
    auto* matmul = std::get_if<kernel::MatMul>(&piece.kind);
    if (!matmul) return false;
    matmul->adds = true;
    piece.inputs.resize(2);
    piece.inputs.push_back(earlier);
    return true;
}

Kernel joined(const Kernel& kernel, int output, BufferId earlier, BufferId own, BufferId total) {
    constexpr std::array ops{ScalarOp::Add, ScalarOp::Add, ScalarOp::Mul, ScalarOp::Max, ScalarOp::Min};
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    const ScalarOp op = map ? ops.at(static_cast<size_t>(map->results[output].combine)) : ScalarOp::Add;
    const DType dtype = kernel.outputs[output].dtype;
    const View flat = dense_view(total, dtype, {distinct_elements(kernel.outputs[output])}, {0});
    const Expression expression{Instruction::load(dtype, 0), Instruction::load(dtype, 1),
                                Instruction::apply(dtype, op, 0, 1)};
    return {kernel::Map{expression, {{2}}}, {on(flat, earlier), on(flat, own)}, {flat}, kernel.origin};
}

}  // namespace ortrain
