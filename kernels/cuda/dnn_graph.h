#pragma once

#include <variant>

#include "kernels/cuda/dnn_descriptor.h"
#include "kernels/cuda/recipe.h"

namespace ortrain::cuda {

/// Operations for cuDNN to run as one. It recognises its fused kernels by the form of the graph, so the order
/// of the operations and the types between them matter.
class DnnGraph {
public:
    /// In a Recipe's memory, or `virtual`: passed from one operation to the next, and never stored.
    struct Tensor {
        Descriptor descriptor;
        View layout;
    };

    /// Where a tensor's elements come from at each run.
    struct Binding {
        int64_t id;
        std::variant<View, float> source;
    };

    Tensor stored(const View& view);
    Tensor number(float value);

    /// Dense and row-major.
    Tensor passed(const Extents& shape, DType dtype = DType::F32);

    /// Each operation returns its result `y`. Without one, that is float32 and passed.
    Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands);
    Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands, Tensor y);
    Tensor matmul(const Tensor& a, const Tensor& b, Tensor y);
    Tensor reduce(cudnnReduceTensorOp_t combine, const Tensor& x, Tensor y);

    /// With the last two axes swapped, as that type.
    Tensor transposed(const Tensor& x, DType dtype);

    /// Each element's index along an axis, as int32.
    Tensor positions(const Tensor& x, int64_t axis);

    /// Ones with that probability, and else zeros. The other two are an int64 each.
    Tensor bernoulli(double probability, const Extents& shape, const Tensor& seed, const Tensor& offset);

    void convolve(const kernel::Conv& conv, const Tensor& x, const Tensor& weights, const Tensor& y);

    const std::vector<Descriptor>& operations() const { return operations_; }
    const std::vector<Binding>& bindings() const { return bindings_; }

private:
    enum class Kind : uint8_t { Stored, Number, Passed };

    Tensor tensor(View layout, Kind kind);
    Tensor add_pointwise(Descriptor& function, const std::vector<Tensor>& operands, Tensor y);

    int64_t tensors_ = 0;
    std::vector<Descriptor> operations_;
    std::vector<Binding> bindings_;
};

}  // namespace ortrain::cuda
