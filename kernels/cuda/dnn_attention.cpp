#include "kernels/cuda/dnn_attention.h"

#include <cmath>

namespace ortrain::cuda {
namespace {

using Tensor = DnnGraph::Tensor;

constexpr cudnnPointwiseMode_t add = CUDNN_POINTWISE_ADD;
constexpr cudnnPointwiseMode_t subtract = CUDNN_POINTWISE_SUB;
constexpr cudnnPointwiseMode_t multiply = CUDNN_POINTWISE_MUL;

class AttentionGraph {
public:
    AttentionGraph(DnnGraph& graph, const FlashOperands& operands)
        : graph_(graph),
          of_(operands),
          options_(operands.options),
          scores_{of_.q.shape[0], of_.q.shape[1], of_.q.shape[2], of_.k.shape[2]},
          q_(graph.stored(of_.q)),
          k_transposed_(stored_transpose(of_.k)),
          scale_(graph.number(static_cast<float>(options_.scale))) {}

    void forward() {
        const Tensor scores = masked(biased_scores());
        const Extents& rows = of_.log_sum_exp.shape;
        const Tensor peak = graph_.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.passed(rows));
        const Tensor weights =
            graph_.pointwise(CUDNN_POINTWISE_EXP, {graph_.pointwise(subtract, {scores, peak})});
        const Tensor total = graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, weights, graph_.passed(rows));
        const Tensor log_total = graph_.pointwise(CUDNN_POINTWISE_LOG, {total});
        graph_.pointwise(add, {peak, log_total}, graph_.stored(of_.log_sum_exp));

        // The last result before a matmul has the factors' type.
        Tensor shares = graph_.pointwise(CUDNN_POINTWISE_DIV, {weights, total},
                                         graph_.passed(scores_, drops() ? DType::F32 : options_.factors));
        if (drops()) {
            shares = graph_.pointwise(multiply, {shares, kept()});
            const Tensor growth = graph_.number(1 / keep());
            shares = graph_.pointwise(multiply, {shares, growth}, graph_.passed(scores_, options_.factors));
        }
        const Tensor v = graph_.stored(of_.v);
        graph_.matmul(shares, v, graph_.stored(of_.y));
    }

    void gradient() {
        const std::optional<Tensor> mask = drops() ? std::optional(kept()) : std::nullopt;
        const std::optional<Tensor> growth =
            drops() ? std::optional(graph_.number(1 / keep())) : std::nullopt;
        const auto times = [&](const Tensor& x, const std::optional<Tensor>& factor) {
            return factor ? graph_.pointwise(multiply, {x, *factor}) : x;
        };
        const Tensor dy = graph_.stored(of_.dy);
        const Tensor mean = mean_slope(dy);
        const Tensor shifted = graph_.pointwise(subtract, {biased_scores(), graph_.stored(of_.log_sum_exp)});
        const Tensor shares = graph_.pointwise(CUDNN_POINTWISE_EXP, {masked(shifted)});
        to_shared_heads(times(times(shares, mask), growth), dy, of_.dv);

        const Tensor v_transposed = stored_transpose(of_.v);
        Tensor slopes = times(graph_.matmul(dy, v_transposed, graph_.passed(scores_)), mask);
        slopes = times(graph_.pointwise(subtract, {slopes, mean}), shares);
        slopes = times(times(slopes, growth), scale_);
        to_shared_heads(slopes, q_, of_.dk);
        const Tensor k = graph_.transposed(k_transposed_, DType::F32);
        graph_.matmul(slopes, k, graph_.stored(of_.dq));
    }

private:
    bool drops() const { return options_.dropout > 0; }
    float keep() const { return static_cast<float>(1 - options_.dropout); }

    Tensor stored_transpose(const View& view) {
        return graph_.stored(permuted(view, std::array{0, 1, 3, 2}));
    }

    Tensor biased_scores() {
        const Tensor scaled =
            graph_.pointwise(multiply, {graph_.matmul(q_, k_transposed_, graph_.passed(scores_)), scale_});
        return options_.has_bias ? graph_.pointwise(add, {scaled, graph_.stored(of_.bias)}) : scaled;
    }

    /// In this form the library skips the blocks above the diagonal.
    Tensor masked(const Tensor& scores) {
        if (!options_.is_causal) return scores;
        const Tensor query = graph_.positions(scores, 2);
        const Tensor key = graph_.positions(scores, 3);
        const Tensor sees =
            graph_.pointwise(CUDNN_POINTWISE_CMP_GE, {query, key}, graph_.passed(scores_, DType::Bool));
        return graph_.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph_.number(-HUGE_VALF), sees});
    }

    Tensor kept() {
        const Tensor seed = graph_.stored(of_.seed);
        return graph_.bernoulli(keep(), scores_, seed, graph_.stored(of_.seed));
    }

    /// Of the probabilities, before dropout lets them grow. That is each row's dy . y, scaled back.
    Tensor mean_slope(const Tensor& dy) {
        const Tensor products = graph_.pointwise(multiply, {dy, graph_.stored(of_.y)});
        const Tensor dots =
            graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, products, graph_.passed(of_.mean_slope.shape));
        const Tensor share = graph_.number(keep());
        return graph_.pointwise(multiply, {dots, share}, graph_.stored(of_.mean_slope));
    }

    /// result = weights^T x rows, summed over the heads that share one of the result's.
    void to_shared_heads(const Tensor& weights, const Tensor& rows, const View& result) {
        const Tensor by_keys = graph_.transposed(weights, options_.factors);
        Extents all_heads = result.shape;
        all_heads[1] = scores_[1];
        const bool is_shared = all_heads != result.shape;
        const Tensor each = graph_.matmul(
            by_keys, rows, is_shared ? graph_.passed(all_heads, options_.factors) : graph_.stored(result));
        if (is_shared) graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, each, graph_.stored(result));
    }

    DnnGraph& graph_;
    const FlashOperands& of_;
    const FlashOptions& options_;
    Extents scores_;
    Tensor q_;
    Tensor k_transposed_;
    Tensor scale_;
};

}  // namespace

void add_attention(DnnGraph& graph, const FlashOperands& operands) {
    AttentionGraph(graph, operands).forward();
}

void add_attention_gradient(DnnGraph& graph, const FlashOperands& operands) {
    AttentionGraph(graph, operands).gradient();
}

}  // namespace ortrain::cuda
