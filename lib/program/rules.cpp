#include "program/rules.h"

#include <algorithm>
#include <numeric>

#include "ops/attention.h"
#include "ops/collective.h"
#include "ops/dequantize.h"
#include "ops/flash_attention.h"
#include "ops/ops.h"
#include "ops/packed_attention.h"
#include "program/lower.h"
#include "program/lower_loop.h"

namespace ortrain {
namespace {

// ---- Layout ----

/// For a result that may lie any way. Following a full-size input lets the two be walked together.
AxisOrder choose_order(const Site& site, std::span<const View> models) {
    const View* first = nullptr;
    for (const View& view : models) {
        if (distinct_elements(view) < view.size()) continue;
        if (site.wanted && is_dense(view, *site.wanted)) return *site.wanted;
        if (!first) first = &view;
    }
    if (first) return axis_order(*first);
    return site.wanted ? *site.wanted : row_major_order(static_cast<int>(site.shape.size()));
}

View filled(const Site& site, Tensor element) {
    return broadcast(site.builder.add_constant(std::move(element)), site.shape);
}

View zeros(const Site& site) { return filled(site, Tensor(site.dtype, {})); }

bool has_empty_input(const Site& site) {
    return std::ranges::any_of(site.inputs, [](const View& view) { return view.size() == 0; });
}

// ---- Sources and views ----

View lower_constant(const Site& site, const op::Constant& constant) {
    return site.builder.add_constant(constant.value);
}

View lower_iota(const Site& site, const op::Iota&) {
    Tensor numbers(DType::I64, site.shape);
    std::iota(numbers.elements<int64_t>().begin(), numbers.elements<int64_t>().end(), 0);
    return site.builder.add_constant(std::move(numbers));
}

View lower_random(const Site& site, const op::Random& random) {
    std::vector<Port>& ports = site.builder.program().inputs;
    if (ports.empty() || ports.back().name != random_key_port) {
        ports.push_back(
            site.builder.add_port(std::string(random_key_port), BufferKind::Input, DType::I64, {2}));
    }
    // Numbers come four at a time.
    const int64_t skipped = random.first % 4;
    const int64_t count = element_count(site.shape);
    const View numbers = site.builder.add_temporary(site.dtype, {skipped + count});
    site.builder.emit(kernel::Random{random.stream, random.first - skipped}, {view_of(ports.back())},
                      numbers);
    return site.builder.reshape(sliced(numbers, 0, skipped, count), site.shape);
}

View lower_stop_gradient(const Site& site, const op::StopGradient&) { return site.inputs[0]; }

/// Where it takes a copy, as a channel shuffle does, that lies the way in which it is wanted.
View lower_reshape(const Site& site, const op::Reshape&) {
    const View& input = site.inputs[0];
    if (site.wanted && !reshaped(input, site.shape)) {
        if (const auto wished = reshaped(dense_view(0, site.dtype, site.shape, *site.wanted), input.shape))
            return reshaped(site.builder.dense(input, axis_order(*wished)), site.shape).value();
    }
    return site.builder.reshape(input, site.shape);
}

View lower_transpose(const Site& site, const op::Transpose& op) { return permuted(site.inputs[0], op.axes); }
View lower_expand(const Site& site, const op::Expand&) { return broadcast(site.inputs[0], site.shape); }

View lower_slice(const Site& site, const op::Slice& op) {
    return sliced(site.inputs[0], op.axis, op.start.constant(), op.count.constant(), op.step);
}

// ---- Maps ----

View lower_pointwise(const Site& site, const op::Pointwise& op) {
    std::vector<View> inputs;
    for (const View& input : site.inputs) inputs.push_back(broadcast(input, site.shape));

    // Along an axis where every input repeats the result does too, so it is computed once.
    Extents shape = site.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (std::ranges::all_of(inputs, [&](const View& view) { return view.strides[axis] == 0; }))
            shape[axis] = 1;
    }
    for (View& input : inputs) input.shape = shape;

    const View result = site.builder.add_temporary(site.dtype, shape, choose_order(site, inputs));
    site.builder.emit_pointwise(op.function, inputs, result);
    return broadcast(result, site.shape);
}

View lower_reduce(const Site& site, const op::Reduce& op) {
    if (has_empty_input(site)) {
        return filled(site,
                      made_by<op::Constant>(identity_of(*site.node.graph, op.combine, site.dtype))->value);
    }
    View result = site.builder.add_temporary(site.dtype, site.shape, axis_order(site.inputs[0]));
    site.builder.emit_reduce(op.combine, site.inputs[0], result);
    return result;
}

View lower_concat(const Site& site, const op::Concat& op) {
    View result = site.builder.add_temporary(site.dtype, site.shape,
                                             site.wanted ? *site.wanted : choose_order(site, site.inputs));
    int64_t start = 0;
    for (const View& part : site.inputs) {
        site.builder.emit_copy(part, sliced(result, op.axis, start, part.shape[op.axis]));
        start += part.shape[op.axis];
    }
    return result;
}

/// Peels the borders off one axis at a time, so that no element is written twice.
View lower_pad(const Site& site, const op::Pad& op) {
    const View fill = site.builder.add_constant(Tensor::scalar(site.dtype, op.fill));
    View result = site.builder.add_temporary(site.dtype, site.shape, choose_order(site, site.inputs));
    View source = site.inputs[0];
    View inside = result;
    for (int axis = 0; axis < result.rank(); ++axis) {
        const int64_t before = op.before[axis].constant();
        const int64_t first = std::clamp<int64_t>(before, 0, site.shape[axis]);
        const int64_t last = std::clamp<int64_t>(before + source.shape[axis], first, site.shape[axis]);
        site.builder.emit_copy(fill, sliced(inside, axis, 0, first));
        site.builder.emit_copy(fill, sliced(inside, axis, last, site.shape[axis] - last));
        inside = sliced(inside, axis, first, last - first);
        source = sliced(source, axis, first - before, last - first);
    }
    site.builder.emit_copy(source, inside);
    return result;
}

// ---- Matmuls ----

/// The view as a kernel::MatMul takes it, if its matrices lie by rows or by columns.
std::optional<View> as_matrices(View view) {
    if (std::ranges::any_of(view.strides, [](int64_t stride) { return stride < 0; })) return std::nullopt;
    const int last = view.rank() - 1;
    for (const auto& [inner, outer] : {std::pair(last, last - 1), std::pair(last - 1, last)}) {
        const int64_t step = view.shape[inner] == 1 ? 1 : view.strides[inner];
        const int64_t leap = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
        if (step != 1 || leap < view.shape[inner]) continue;
        view.strides[inner] = step;
        view.strides[outer] = leap;
        return view;
    }
    return std::nullopt;
}

View matrices_of(ProgramBuilder& builder, const View& view, Extents batch) {
    auto matrices = as_matrices(view);
    if (!matrices) matrices = as_matrices(builder.dense(view, row_major_order(view.rank())));
    batch.insert(batch.end(), view.shape.end() - 2, view.shape.end());
    return as_matrices(broadcast(*matrices, batch)).value();
}

/// In the backward pass, the gradient is A in the matmul for an input's gradient, and B in that for a
/// weight's.
kernel::MatMul::Skip what_to_skip(const Site& site, const std::vector<View>& operands, const View& c) {
    using enum kernel::MatMul::Skip;
    constexpr int64_t fewest_rows = 128;
    const auto has_rows = [](const View& view) {
        return view.strides[1] == 1 && view.shape[0] >= fewest_rows;
    };
    if (site.node.origin->phase != Phase::Backward || c.rank() > 2) return Nothing;
    if (operands[0].strides[1] != 1) return has_rows(operands[1]) ? ZeroTerms : Nothing;
    return has_rows(operands[0]) && has_rows(c) ? ZeroRows : Nothing;
}

View lower_matmul(const Site& site, const op::MatMul&) {
    if (has_empty_input(site)) return zeros(site);
    View a = site.inputs[0];
    View b = site.inputs[1];
    Extents shape = site.shape;

    // Where the whole batch shares B, it is one matmul with a tall A.
    if (const Extents matrix(b.shape.end() - 2, b.shape.end()); element_count(matrix) == b.size()) {
        shape = {a.size() / matrix[0], matrix[1]};
        a = site.builder.reshape(a, {shape[0], matrix[0]});
        b = site.builder.reshape(b, matrix);
    }
    const auto as_c = [&](const View& view) {
        const auto matrices = reshaped(view, shape);
        return matrices ? as_matrices(*matrices) : std::nullopt;
    };
    const bool obliges = site.wanted && as_c(dense_view(0, site.dtype, site.shape, *site.wanted));
    const Extents batch(shape.begin(), shape.end() - 2);
    std::vector<View> operands{matrices_of(site.builder, a, batch), matrices_of(site.builder, b, batch)};
    View result = obliges ? site.builder.add_temporary(site.dtype, site.shape, *site.wanted)
                          : site.builder.add_temporary(site.dtype, site.shape);
    const View c = as_c(result).value();
    const kernel::MatMul matmul{.skip = what_to_skip(site, operands, c)};
    site.builder.emit(matmul, std::move(operands), c);
    return result;
}

View lower_masked_matmul(const Site& site, const op::MaskedMatMul&) {
    if (has_empty_input(site)) return zeros(site);
    View result = site.builder.add_temporary(site.dtype, site.shape);
    site.builder.emit(kernel::MatMul{.skip = kernel::MatMul::Skip::UnwantedRows},
                      {matrices_of(site.builder, site.inputs[0], {}),
                       matrices_of(site.builder, site.inputs[1], {}), site.inputs[2]},
                      as_matrices(result).value());
    return result;
}

View lower_quantized_matmul(const Site& site, const op::QuantizedMatMul& op) {
    using enum kernel::MatMul::Skip;
    const auto dense = [&](const View& view) { return site.builder.dense(view, row_major_order(2)); };
    const bool is_masked = site.inputs.size() > 4;
    View result = site.builder.add_temporary(site.dtype, site.shape);
    const View c = as_matrices(result).value();
    std::vector<View> inputs{matrices_of(site.builder, site.inputs[0], {}), dense(site.inputs[1])};
    const bool skips_zeros = what_to_skip(site, inputs, c) == ZeroRows;
    if (is_masked) inputs.push_back(site.inputs[4]);
    inputs.insert(inputs.end(), {dense(site.inputs[2]), dense(site.inputs[3])});
    site.builder.emit(kernel::MatMul{.skip = is_masked     ? UnwantedRows
                                             : skips_zeros ? ZeroRows
                                                           : Nothing,
                                     .quantization = op.quantization,
                                     .transposes_codes = op.transposes},
                      std::move(inputs), c);
    return result;
}

// ---- Attention ----

/// Each result lies as the input of its index does, so heads that were interleaved stay so.
std::vector<View> emit_attention(const Site& site, const kernel::Attention& attention) {
    std::vector<View> inputs = site.inputs;
    Extents scores = inputs[0].shape;
    scores.back() = inputs[1].shape.end()[-2];
    if (attention.is_packed) {
        for (View& indices : std::span(inputs).last(2))
            indices = site.builder.dense(indices, row_major_order(2));
        const Extents& grid = inputs.end()[-2].shape;
        scores.end()[-2] = scores.back() = grid[1];
        scores.insert(scores.begin(), grid[0]);
    }
    inputs[3] = broadcast(inputs[3], scores);

    std::vector<View> results;
    for (const Type& type : site.node.types) {
        const AxisOrder order =
            results.empty() && site.wanted ? *site.wanted : axis_order(inputs[results.size()]);
        results.push_back(site.builder.add_temporary(type.dtype, to_extents(type.shape), order));
    }
    site.builder.emit(attention, std::move(inputs), results);
    return results;
}

using AttentionPass = kernel::Attention::Pass;

std::vector<View> lower_attention(const Site& site, const op::Attention& op) {
    return emit_attention(site, {AttentionPass::Forward, op.scale, op.zero_if_all_masked});
}

std::vector<View> lower_attention_gradient(const Site& site, const op::AttentionGrad& op) {
    return emit_attention(site, {AttentionPass::Gradient, op.forward.scale, op.forward.zero_if_all_masked});
}

std::vector<View> lower_packed_attention(const Site& site, const op::PackedAttention& op) {
    return emit_attention(site,
                          {AttentionPass::Forward, op.padded.scale, op.padded.zero_if_all_masked, true});
}

std::vector<View> lower_packed_attention_gradient(const Site& site, const op::PackedAttentionGrad& op) {
    return emit_attention(site,
                          {AttentionPass::Gradient, op.padded.scale, op.padded.zero_if_all_masked, true});
}

/// Heads lie along the last axis, and otherwise as those of the input of the same index do.
std::vector<View> emit_flash_attention(const Site& site, const kernel::FlashAttention& attention) {
    std::vector<View> inputs = site.inputs;
    Extents scores = inputs[0].shape;
    scores.back() = inputs[1].shape[2];
    if (attention.options.has_bias) {
        View& bias = inputs[kernel::FlashAttention::bias];
        if (bias.strides[2] == 0 || bias.strides[3] != 1) bias = site.builder.dense(bias, row_major_order(4));
        bias = broadcast(bias, scores);
    }
    std::vector<View> results;
    for (const Type& type : site.node.types) {
        AxisOrder order = results.empty() && site.wanted ? *site.wanted : axis_order(inputs[results.size()]);
        std::ranges::stable_partition(order, [](int axis) { return axis != 3; });
        const bool is_log_sum_exp = attention.pass == AttentionPass::Forward && !results.empty();
        results.push_back(site.builder.add_temporary(type.dtype, to_extents(type.shape),
                                                     is_log_sum_exp ? row_major_order(4) : order));
    }
    site.builder.emit(attention, std::move(inputs), results);
    return results;
}

std::vector<View> lower_flash_attention(const Site& site, const op::FlashAttentionPass& op) {
    return emit_flash_attention(site, {AttentionPass::Forward, op.options});
}

std::vector<View> lower_flash_attention_gradient(const Site& site, const op::FlashAttentionGrad& op) {
    return emit_flash_attention(site, {AttentionPass::Gradient, op.options});
}

// ---- Images ----

/// Every operand is channels-last, but for the one that is `weights`; the result counts after the inputs.
View lower_on_images(const Site& site, KernelKind kind, size_t weights = SIZE_MAX) {
    if (has_empty_input(site)) return zeros(site);
    const int rank = static_cast<int>(site.shape.size());
    const auto order_of = [&](size_t operand) {
        return operand == weights ? row_major_order(rank) : channels_last_order(rank);
    };
    std::vector<View> inputs;
    for (const View& input : site.inputs)
        inputs.push_back(site.builder.dense(input, order_of(inputs.size())));
    View result = site.builder.add_temporary(site.dtype, site.shape, order_of(inputs.size()));
    site.builder.emit(std::move(kind), std::move(inputs), result);
    return result;
}

template <class Op, kernel::Conv::Pass pass>
View lower_conv(const Site& site, const Op& op) {
    return lower_on_images(site, kernel::Conv{pass, op.window, op.groups},
                           pass == kernel::Conv::Pass::WeightGradient ? 2 : 1);
}

template <class Op, kernel::Pool::Pass pass>
View lower_pool(const Site& site, const Op& op) {
    return lower_on_images(site, kernel::Pool{pass, op.window});
}

// ---- Along one axis ----

/// [outer, extent, inner], for an axis that `count` of the view's axes stand for.
View round_axis(const Site& site, const View& view, int axis, int count = 1) {
    const std::span<const int64_t> shape = view.shape;
    return site.builder.reshape(view,
                                {element_count(shape.first(axis)), element_count(shape.subspan(axis, count)),
                                 element_count(shape.subspan(axis + count))});
}

View flat(const Site& site, const View& view) { return site.builder.reshape(view, {view.size()}); }

View emit_along_axis(const Site& site, KernelKind kind, std::vector<View> inputs, int axis, int count = 1) {
    if (has_empty_input(site)) throw bad_input("{} indexes an empty tensor", site.node.origin->name);
    View result = site.builder.add_temporary(site.dtype, site.shape);
    site.builder.emit(std::move(kind), std::move(inputs), round_axis(site, result, axis, count));
    return result;
}

View lower_gather(const Site& site, const op::Gather& op) {
    const View& indices = site.inputs[1];
    return emit_along_axis(site, kernel::Gather{},
                           {round_axis(site, site.inputs[0], op.axis), flat(site, indices)}, op.axis,
                           indices.rank());
}

View lower_scatter(const Site& site, const op::Scatter& op) {
    if (has_empty_input(site)) return site.inputs[0];
    const View& indices = site.inputs[1];
    return emit_along_axis(site, kernel::Scatter{op.combine},
                           {round_axis(site, site.inputs[0], op.axis), flat(site, indices),
                            round_axis(site, site.inputs[2], op.axis, indices.rank())},
                           op.axis);
}

View lower_cumulate(const Site& site, const op::Cumulate& op) {
    return emit_along_axis(site, kernel::Cumulate{op.combine}, {round_axis(site, site.inputs[0], op.axis)},
                           op.axis);
}

View lower_top_k(const Site& site, const op::TopK& op) {
    return emit_along_axis(site, kernel::TopK{op.largest}, {round_axis(site, site.inputs[0], op.axis)},
                           op.axis);
}

// ---- Ranks ----

std::vector<View> lower_collective(const Site& site, const op::Collective& op) {
    std::vector<View> inputs;
    std::vector<View> outputs;
    for (size_t i = 0; i < site.inputs.size(); ++i) {
        inputs.push_back(site.builder.whole(site.inputs[i]));
        outputs.push_back(site.builder.add_temporary(inputs[i].dtype, to_extents(site.node.types[i].shape)));
    }
    site.builder.emit(kernel::Collective{op.kind}, inputs, outputs);
    return outputs;
}

// ---- The table ----

using Rules = std::unordered_map<std::type_index, std::function<std::vector<View>(const Site&)>>;

template <class Result, class Op>
Rules::value_type rule(Result (*lower)(const Site&, const Op&)) {
    return {typeid(Op),
            [lower](const Site& site) { return std::vector<View>{lower(site, *site.node.as<Op>())}; }};
}

const Rules& rules() {
    using Conv = kernel::Conv::Pass;
    using Pool = kernel::Pool::Pass;
    static const Rules table{
        rule(lower_constant),
        rule(lower_iota),
        rule(lower_random),
        rule(lower_stop_gradient),
        rule(lower_reshape),
        rule(lower_transpose),
        rule(lower_expand),
        rule(lower_slice),
        rule(lower_pointwise),
        rule(lower_reduce),
        rule(lower_concat),
        rule(lower_pad),
        rule(lower_matmul),
        rule(lower_masked_matmul),
        rule(lower_quantized_matmul),
        rule(lower_packed_attention),
        rule(lower_packed_attention_gradient),
        rule(lower_attention),
        rule(lower_attention_gradient),
        rule(lower_flash_attention),
        rule(lower_flash_attention_gradient),
        rule(lower_conv<op::Conv, Conv::Forward>),
        rule(lower_conv<op::ConvGradInput, Conv::InputGradient>),
        rule(lower_conv<op::ConvGradWeight, Conv::WeightGradient>),
        rule(lower_pool<op::MaxPool, Pool::Max>),
        rule(lower_pool<op::MaxPoolIndices, Pool::MaxIndex>),
        rule(lower_pool<op::MaxPoolGrad, Pool::MaxGradient>),
        rule(lower_pool<op::AveragePool, Pool::Average>),
        rule(lower_pool<op::AveragePoolGrad, Pool::AverageGradient>),
        rule(lower_gather),
        rule(lower_scatter),
        rule(lower_cumulate),
        rule(lower_top_k),
        rule(lower_loop),
        rule(lower_collective),
    };
    return table;
}

}  // namespace

bool has_lowering(const Node& node) {
    return node.as<op::Scan>() ? stays_a_loop(node) : rules().contains(node.op.kind());
}

std::vector<View> lower_node(const Site& site) { return rules().at(site.node.op.kind())(site); }

}  // namespace ortrain
