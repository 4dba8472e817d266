#pragma once

#include "graph/graph.h"

/// The composites round exp(x) / sum(exp(x)). Each has a gradient that is shorter and more exact than its
/// expansion's.
namespace ortrain::op {

struct Softmax {
    static constexpr std::string_view name = "Softmax";
    int axis = 0;
    bool zero_if_all_masked = false;  ///< a row of -inf gives zeros, where ONNX's gives NaN

    static Type infer(Inputs inputs);
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const Softmax&) const = default;
};

struct LogSoftmax {
    static constexpr std::string_view name = "LogSoftmax";
    int axis = 0;

    static Type infer(Inputs inputs);
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const LogSoftmax&) const = default;
};

/// Keeps the axes, with extent 1.
struct LogSumExp {
    static constexpr std::string_view name = "LogSumExp";
    Axes axes;

    Type infer(Inputs inputs) const;
    static Gradients gradient(const Node& node, Value dy);
    Value expand(const Node& node) const;
    bool operator==(const LogSumExp&) const = default;
};

/// logits, int64 labels -> each label's loss. The labels have the logits' shape without the class axis.
/// A negative label is ignored: its loss and its gradient are zero. One that is too large gives NaN.
struct CrossEntropy {
    static constexpr std::string_view name = "CrossEntropy";
    int class_axis = 0;

    Type infer(Inputs inputs) const;
    Gradients gradient(const Node& node, Value dy) const;
    Value expand(const Node& node) const;
    bool operator==(const CrossEntropy&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

Value softmax(Value x, int axis, bool zero_if_all_masked = false);
Value log_softmax(Value x, int axis);
Value log_sum_exp(Value x, Axes axes);

/// fp16 and bf16 are widened on the way, in casts that fusion never stores.
Value cross_entropy(Value logits, Value labels, int class_axis);

}  // namespace ortrain
