#pragma once

#include <cstring>
#include <numeric>
#include <span>

#include "kernels/reference/scalar.h"
#include "program/provider.h"

/// The reference's loops for each kind of kernel, and what they are written with.
namespace ortrain::reference {

using Index = std::span<const int64_t>;

/// A view with its memory.
template <class Byte>
struct Array {
    const View& view;
    Byte* data;

    Byte* address(Index index) const {
        const int64_t offset =
            std::inner_product(index.begin(), index.end(), view.strides.begin(), int64_t{});
        return data + offset * size_of(view.dtype);
    }

    Scalar at(Index index) const { return load(view.dtype, address(index)); }
    void set(Index index, Scalar value) const { store(view.dtype, address(index), value); }
};

using Input = Array<const std::byte>;
using Output = Array<std::byte>;

/// The elements of an input from one index on, along one axis.
struct Line {
    Line(const Input& input, Index first, int axis)
        : dtype(input.view.dtype),
          data(input.address(first)),
          stride(input.view.strides[axis] * size_of(dtype)) {}

    Scalar operator[](int64_t i) const {
        if (dtype != DType::F64) return load(dtype, data + i * stride);
        Scalar element;  // without a call, since check-grad spends its time here
        std::memcpy(&element.number, data + i * stride, sizeof(double));
        return element;
    }

    DType dtype;
    const std::byte* data;
    int64_t stride;
};

inline Scalar add_products(Scalar sum, const Line& a, const Line& b, int64_t count) {
    for (int64_t i = 0; i < count; ++i) sum = sum + a[i] * b[i];
    return sum;
}

/// One run of a kernel.
struct Call {
    const Kernel& kernel;
    const Operands& operands;

    Input input(int i) const { return {kernel.inputs[i], operands.inputs[i]}; }
    Output output(int i = 0) const { return {kernel.outputs[i], operands.outputs[i]}; }
};

/// In row-major order.
template <class Visit>
void for_each_index(Index shape, const Visit& visit) {
    Extents index(shape.size());
    do {
        visit(index);
    } while (next_index(index, shape));
}

/// Sets each element to what `compute` gives for its index.
template <class Compute>
void tabulate(const Output& output, const Compute& compute) {
    for_each_index(output.view.shape, [&](const Extents& index) { output.set(index, compute(index)); });
}

void run(const kernel::Map& map, const Call& call);
void run(const kernel::MatMul& matmul, const Call& call);
void run(const kernel::Attention& attention, const Call& call);
void run(const kernel::FlashAttention& attention, const Call& call);
void run(const kernel::Conv& conv, const Call& call);
void run(const kernel::Pool& pool, const Call& call);
void run(const kernel::Gather& gather, const Call& call);
void run(const kernel::Scatter& scatter, const Call& call);
void run(const kernel::Cumulate& cumulate, const Call& call);
void run(const kernel::TopK& top, const Call& call);
void run(const kernel::Random& random, const Call& call);
inline void run(const kernel::Loop&, const Call&) { bug("a provider was given a loop"); }
inline void run(const kernel::Collective&, const Call&) { bug("a provider was given a collective"); }

}  // namespace ortrain::reference
