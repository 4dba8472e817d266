#pragma once

#include "onnx/operators/call.h"

/// What several families of decompositions share.
namespace ortrain {

/// fp16 and bf16 as float32, for statistics that would overflow in them. Other types are unchanged.
Value widened(Value x);

/// A function of floats, applied to integers as well.
Value through_floats(Value x, const std::function<Value(Value)>& function);

/// A tensor of one element, as a scalar.
Value as_scalar(Value x);

/// One element along an axis, which is dropped.
Value element_at(Value x, int axis, const Dim& index);

/// Consecutive parts of an axis, whose sizes must add up to it.
Values split_into(Value x, int axis, const std::vector<Dim>& sizes);

/// Each element along an axis, that many times in a row.
Value repeat_each(Value x, int axis, const Dim& times);

/// A vector with an entry for each channel of `x`, shaped to broadcast against it.
Value per_channel(Value vector, Value x);

/// The square root of a sum of squares. At zero its gradient is zero, as in PyTorch.
Value l2_norm(Value x, Axes axes);

Value gelu(Value x);
Value tanh_gelu(Value x);

/// An attribute that says how many bits each packed number has: 2, 4 or 8, and 4 by default.
int packed_bits(Call& call, std::string_view name);

/// The Gemm operator, which reads the call's inputs and attributes.
Value gemm(Call& call);

}  // namespace ortrain
