#pragma once

#include "onnx/file/decode.h"
#include "onnx/weights.h"

/// Quantization-aware training (Jacob et al., 2018). A QDQ model stores integers, which no small step could
/// move. Training keeps floats in their place, and rounds them in each forward pass as saving will.
namespace ortrain {

struct LatentWeight {
    Weight weight;  ///< the floats, under the name of the integers

    DType stored_type = DType::I8;
    std::vector<double> scales;
    std::vector<double> zero_points;
    int64_t stride = 1;  ///< how many elements in a row have the same scale

    /// The integers for other values of the floats.
    Tensor quantized(const Tensor& values) const;
};

/// The parameters that a DequantizeLinear reads. None unless the model quantizes its activations too.
std::vector<LatentWeight> find_latent_weights(const Decoded& model);

/// Stores the floats, and puts a QuantizeLinear after each.
void add_to_graph(const std::vector<LatentWeight>& latent, OnnxGraph& graph);

}  // namespace ortrain
