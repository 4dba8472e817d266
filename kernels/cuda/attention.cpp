#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/map_code.h"

// The launches of device/attention.cuh.
namespace ortrain::cuda {
namespace {

constexpr int64_t rows_of_a_warp = 16;
constexpr int64_t shared_bytes = 48 << 10;

int64_t rows_of(const View& view) { return view.shape.end()[-2]; }

/// Either kind of attention, on operands that all have the batch axes of q.
struct Problem {
    View q;
    View k;
    View v;
    std::optional<View> bias;
    std::optional<View> seed;
    std::optional<View> dy;
    FlashOptions options;
    bool zero_if_all_masked = false;
};

/// As the device's Tiling.
struct Tiling {
    DType stored = DType::F32;
    int64_t columns = 0;
    int64_t chunk = 0;
    int64_t warps = 4;
    int64_t span = 32;
    bool staged = true;
};

DType stored_type(const Problem& problem) {
    const DType dtype = problem.q.dtype;
    const bool is_shared = problem.k.dtype == dtype && problem.v.dtype == dtype;
    return is_shared && (!problem.dy || problem.dy->dtype == dtype) ? dtype : DType::F32;
}

Tiling tiling_of(const Problem& problem, int64_t own_rows) {
    Tiling tiling{stored_type(problem)};
    const int64_t widest = std::max(problem.q.shape.back(), problem.v.shape.back());
    const int64_t chunks = divide_up(widest, tiling.stored == DType::F64 ? 16 : 64);  // what registers hold
    tiling.chunk = align_up(divide_up(widest, chunks), 16);
    tiling.columns = chunks * tiling.chunk;
    tiling.warps = std::min(tiling.warps, divide_up(own_rows, rows_of_a_warp));

    const int64_t own_tiles = problem.dy ? 2 : 1;
    const auto fits = [&] {
        const int64_t rows = own_tiles * tiling.warps * rows_of_a_warp + 2 * tiling.span;
        return rows * (tiling.columns * size_of(tiling.stored) + 16) <= shared_bytes;
    };
    if (!fits()) tiling.span = 16;
    while (!fits() && tiling.warps > 1) --tiling.warps;
    tiling.staged = fits();
    return tiling;
}

/// Writes the launch of a kernel in which blocks own rows of the queries, or of the keys.
class AttentionWriter {
public:
    AttentionWriter(const Problem& problem, const View& owned)
        : tiling_(tiling_of(problem, rows_of(owned))),
          batch_(owned.shape.begin(), owned.shape.end() - 2),
          tiles_(divide_up(rows_of(owned), tiling_.warps * rows_of_a_warp)) {
        operands_ = {input("q", problem.q), input("k", problem.k), input("v", problem.v), scoring(problem),
                     dropout(problem)};
        if (problem.dy) operands_.push_back(input("dy", *problem.dy));
    }

    /// [batch, queries, 3]
    AttentionWriter& with_statistics(const View& statistics) {
        arguments_.push_back(writing("statistics", statistics));
        operands_.push_back(fmt::format("reinterpret_cast<RowStatistics<{}>*>(statistics) + head * {}",
                                        type_name(real()), statistics.shape[1]));
        return *this;
    }

    AttentionWriter& with_result(std::string_view name, const View& result) {
        arguments_.push_back(writing(name, result));
        operands_.push_back(matrix(name, result, ""));
        return *this;
    }

    Launch calling(std::string_view function) const {
        const auto& [stored, columns, chunk, warps, span, staged] = tiling_;
        return {"attention",
                arguments_,
                {element_count(batch_) * tiles_, 32 * warps, columns / chunk},
                "attention.cuh",
                fmt::format("using T = Tiling<{}, {}, {}, {}, {}, {}>;\n"
                            "[[maybe_unused]] const i64 head = blockIdx.x / {};\n"
                            "{}<T>(i64(blockIdx.x % {}) * T::rows,\n    {});",
                            type_name(stored), columns, chunk, warps, span, staged, tiles_, function, tiles_,
                            fmt::join(operands_, ",\n    ")),
                {.uses_tensor_cores = is_fp16_or_bf16(stored)}};
    }

private:
    DType real() const { return wide(tiling_.stored); }

    std::string input(std::string_view name, const View& view) {
        arguments_.push_back(reading(name, view));
        return matrix(name, view, "const ");
    }

    std::string scoring(const Problem& problem) {
        const std::string bias =
            problem.bias ? input("bias", *problem.bias)
                         : fmt::format("{{nullptr, {}, {}}}", rows_of(problem.q), rows_of(problem.k));
        return fmt::format("Scoring<{}, {}>{{{}, {}, {}, {}}}", type_name(real()),
                           type_name(problem.bias ? problem.bias->dtype : real()), bias,
                           real_code(real(), problem.options.scale), problem.zero_if_all_masked,
                           problem.options.is_causal);
    }

    std::string dropout(const Problem& problem) {
        if (!problem.seed) return "Dropout{}";
        arguments_.push_back(reading("seed", *problem.seed));
        return fmt::format("Dropout{{{}, u64(*seed), head * {}, {}}}",
                           real_code(DType::F32, problem.options.dropout),
                           rows_of(problem.q) * rows_of(problem.k), rows_of(problem.k));
    }

    std::string matrix(std::string_view pointer, const View& view, std::string_view qualifier) const {
        return fmt::format("Matrix<{}{}>{{{} + {}, {}, {}, {}}}", qualifier, type_name(view.dtype), pointer,
                           offset_code("head", batch_, view.strides),
                           fmt::join(std::span(view.shape).last(2), ", "),
                           fmt::join(std::span(view.strides).last(2), ", "),
                           is_packed(view, view.rank() - 1, 16 / size_of(view.dtype)));
    }

    Tiling tiling_;
    Extents batch_;
    int64_t tiles_;
    std::vector<Argument> arguments_;
    std::vector<std::string> operands_;
};

/// The results are y and perhaps its log-sum-exp, or dq, dk and dv. The gradient finds the softmax's totals
/// again, which spares it the rounding of y.
std::vector<Launch> launches_for(Recipe& recipe, const Problem& problem, const std::vector<View>& results) {
    const View& q = problem.q;
    AttentionWriter of_queries(problem, q);
    if (!problem.dy) {
        of_queries.with_result("y", results[0]);
        if (results.size() > 1) of_queries.with_result("log_sum_exp", results[1]);
        return {of_queries.calling("attend")};
    }
    const View statistics =
        recipe.temporary(wide(q.dtype), {q.size() / q.shape.back() / rows_of(q), rows_of(q), 3});
    AttentionWriter of_keys(problem, problem.k);
    of_queries.with_statistics(statistics).with_result("dq", results[0]);
    of_keys.with_statistics(statistics).with_result("dk", results[1]).with_result("dv", results[2]);
    return {of_queries.calling("attend_to_queries"), of_keys.calling("attend_to_keys")};
}

/// [batch, shared heads, heads that share one or 1, rows, columns]
View in_groups(const View& view, int64_t groups) {
    return reshaped(view, {view.shape[0], groups, view.shape[1] / groups, view.shape[2], view.shape[3]})
        .value();
}

}  // namespace

void plan(Recipe& recipe, const kernel::Attention& attention) {
    const std::vector<View>& inputs = recipe.inputs();
    Problem problem{.q = inputs[0],
                    .k = inputs[1],
                    .v = inputs[2],
                    .bias = inputs[3],
                    .options = {.scale = attention.scale},
                    .zero_if_all_masked = attention.zero_if_all_masked};
    if (attention.pass == kernel::Attention::Pass::Gradient) problem.dy = inputs[4];
    const Step launches = recipe.apart([&] {
        for (Launch& launch : launches_for(recipe, problem, recipe.outputs()))
            recipe.add(step_of(recipe.device(), std::move(launch)));
    });
    if (!is_fp16_or_bf16(problem.q.dtype)) return recipe.add(launches);
    recipe.add([&device = recipe.device(), launches](const Addresses& at) {
        device.fall_back(
            {"a slower kernel than cuDNN's runs attention that lies in a loop, or whose bias is trained, as "
             "T5's is; --freeze for that bias, or --lora, avoids the latter"},
            [&] { launches(at); });
    });
}

/// Each head of q leaves a gradient of its own for the keys and values that it shares, and a Map adds them.
void add_own_attention(Recipe& recipe, const kernel::FlashAttention& attention) {
    const int64_t groups = recipe.inputs()[1].shape[1];
    const int64_t sharers = recipe.inputs()[0].shape[1] / groups;
    const auto input = [&](int i) {
        const View view = in_groups(recipe.inputs()[i], groups);
        Extents shape = view.shape;
        shape[2] = sharers;
        return broadcast(view, shape);
    };
    const bool is_gradient = attention.pass == kernel::Attention::Pass::Gradient;
    Problem problem{.q = input(0), .k = input(1), .v = input(2), .options = attention.options};
    if (attention.options.has_bias) problem.bias = input(kernel::FlashAttention::bias);
    if (attention.options.dropout > 0) problem.seed = recipe.inputs()[attention.seed()];
    if (is_gradient) problem.dy = input(attention.dy());

    std::vector<View> wanted;
    for (const View& output : recipe.outputs()) wanted.push_back(in_groups(output, groups));
    std::vector<View> results = wanted;
    const bool sums_heads = is_gradient && sharers > 1;
    if (sums_heads) {
        results[1] = recipe.temporary(DType::F32, problem.k.shape);
        results[2] = recipe.temporary(DType::F32, problem.v.shape);
    }
    for (Launch& launch : launches_for(recipe, problem, results))
        recipe.add(lazy_step_of(recipe.device(), std::move(launch)));
    if (!sums_heads) return;
    for (const int i : {1, 2}) add_join(recipe, {Combine::Sum}, {results[i]}, {wanted[i]});
}

}  // namespace ortrain::cuda
