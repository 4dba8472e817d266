#pragma once

#include "onnx/onnx_graph.h"

namespace ortrain {

/// The same node in the QDQ form: a float operator, with a DequantizeLinear before it for each quantized
/// input and a QuantizeLinear after it where its result is quantized. The float operator takes the node's
/// name, and the last node its outputs. Empty where the node is no operator of qdq_operators().
std::vector<OnnxNode> as_qdq(const OnnxNode& node, int opset);

struct OperatorName {
    std::string_view domain;
    std::string_view op_type;
};

std::vector<OperatorName> qdq_operators();

}  // namespace ortrain
