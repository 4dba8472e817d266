#pragma once

#include "kernels/cuda/dnn_graph.h"

namespace ortrain::cuda {

/// The operands of a kernel::FlashAttention in both passes, as cuDNN takes them: of the factors' type, in
/// rows that are aligned to 16 bytes.
struct FlashOperands {
    FlashOptions options;
    View q, k, v, y;
    View log_sum_exp;  ///< dense
    View bias;         ///< with extent 1 where it repeats
    View seed;

    View dy, dq, dk, dv;
    View mean_slope;  ///< a temporary like log_sum_exp
};

/// The graphs by which cuDNN recognises its fused attention.
void add_attention(DnnGraph& graph, const FlashOperands& operands);

/// This is its deterministic form. It passes the scores' gradient through its workspace, where the other adds
/// to dq with atomics.
void add_attention_gradient(DnnGraph& graph, const FlashOperands& operands);

}  // namespace ortrain::cuda
