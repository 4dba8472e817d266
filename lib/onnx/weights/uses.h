#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "onnx/weights/dataflow.h"

namespace ortrain {

/// What a value ends up as, once it has been followed past the nodes that only prepare it. A set of bits.
struct Use {
    enum : uint32_t {
        Layer = 1 << 0,          ///< the weight or bias of a convolution, a recurrent cell or a fused layer
        Factor = 1 << 1,         ///< A or B of a matmul
        Affine = 1 << 2,         ///< the scale or shift of a normalisation
        Slope = 1 << 3,          ///< of a PRelu
        Bias = 1 << 4,           ///< added to the result of a linear layer
        Table = 1 << 5,          ///< looked up by the data
        Operand = 1 << 6,        ///< combined with activations element by element, or a term of a weight
        State = 1 << 7,          ///< what a recurrence starts from
        Statistic = 1 << 8,      ///< a batch norm's running mean or variance
        GroupFiller = 1 << 9,    ///< the scale or shift of an InstanceNormalization that spells a GroupNorm
        InputScaling = 1 << 10,  ///< the mean or deviation of the model's input
        Frequency = 1 << 11,     ///< multiplied into angles
        ScoreOffset = 1 << 12,   ///< an Operand added just before a softmax
        LoneBias = 1 << 13,      ///< the only bias of a layer with one output, which may well be a scalar
    };
};

/// For each value that does not vary with the data. One that only configures operators has no bits.
std::unordered_map<std::string_view, uint32_t> find_uses(const Dataflow& flow);

}  // namespace ortrain
