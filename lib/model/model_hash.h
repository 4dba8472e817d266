#pragma once

#include <string>

#include "onnx/onnx_graph.h"

namespace ortrain {

constexpr int64_t hashed_piece_bytes = 1 << 20;

/// Its size and a hash of all that it computes. It reads every weight.
std::string describe_model(const OnnxGraph& graph);

/// A mebibyte at a time, so that a mapped tensor never takes more memory than that.
uint64_t hash_in_pieces(const Tensor& tensor, uint64_t before = 0);

}  // namespace ortrain
