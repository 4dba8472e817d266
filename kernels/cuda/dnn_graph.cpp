#include "kernels/cuda/dnn_graph.h"

#include <algorithm>

namespace ortrain::cuda {
namespace {

cudnnDataType_t library_type(DType dtype) {
    switch (dtype) {
        case DType::F32: return CUDNN_DATA_FLOAT;
        case DType::F64: return CUDNN_DATA_DOUBLE;
        case DType::F16: return CUDNN_DATA_HALF;
        case DType::BF16: return CUDNN_DATA_BFLOAT16;
        case DType::I32: return CUDNN_DATA_INT32;
        case DType::I64: return CUDNN_DATA_INT64;
        case DType::Bool: return CUDNN_DATA_BOOLEAN;
        default: bug("cuDNN was given a type that it lacks");
    }
}

Descriptor pointwise_function(cudnnPointwiseMode_t mode, DType dtype) {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, library_type(dtype));
}

/// The operation of one pass of a convolution, with the names of its attributes.
struct ConvolutionPass {
    cudnnBackendDescriptorType_t type;
    Descriptor::Name x, weights, y, convolution, alpha, beta;
};

constexpr std::array<ConvolutionPass, 3> convolution_passes{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

}  // namespace

DnnGraph::Tensor DnnGraph::tensor(View layout, Kind kind) {
    Descriptor descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    descriptor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++tensors_)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, library_type(layout.dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT,
             kind == Kind::Number ? size_of(layout.dtype) : Recipe::alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, kind == Kind::Passed)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, kind == Kind::Number)
        .finalize();
    return {descriptor, std::move(layout)};
}

DnnGraph::Tensor DnnGraph::stored(const View& view) {
    bindings_.push_back({tensors_ + 1, view});
    return tensor(view, Kind::Stored);
}

DnnGraph::Tensor DnnGraph::number(float value) {
    bindings_.push_back({tensors_ + 1, value});
    return tensor(dense_view(-1, DType::F32, {1, 1, 1, 1}, row_major_order(4)), Kind::Number);
}

DnnGraph::Tensor DnnGraph::passed(const Extents& shape, DType dtype) {
    return tensor(dense_view(-1, dtype, shape, row_major_order(static_cast<int>(shape.size()))),
                  Kind::Passed);
}

DnnGraph::Tensor DnnGraph::add_pointwise(Descriptor& function, const std::vector<Tensor>& operands,
                                         Tensor y) {
    static constexpr std::array names{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                      CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                      CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    Descriptor& operation = operations_.emplace_back(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
    for (size_t i = 0; i < operands.size(); ++i) operation.set(names.at(i), operands[i].descriptor);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.descriptor).finalize();
    return y;
}

DnnGraph::Tensor DnnGraph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands) {
    return pointwise(mode, operands, passed(operands[0].layout.shape));
}

DnnGraph::Tensor DnnGraph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands,
                                     Tensor y) {
    Descriptor function = pointwise_function(mode, y.layout.dtype == DType::Bool ? DType::Bool : DType::F32);
    return add_pointwise(function, operands, std::move(y));
}

DnnGraph::Tensor DnnGraph::positions(const Tensor& x, int64_t axis) {
    Descriptor function = pointwise_function(CUDNN_POINTWISE_GEN_INDEX, DType::F32);
    return add_pointwise(function.set(CUDNN_ATTR_POINTWISE_AXIS, axis), {x},
                         passed(x.layout.shape, DType::I32));
}

DnnGraph::Tensor DnnGraph::matmul(const Tensor& a, const Tensor& b, Tensor y) {
    Descriptor function(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    operations_.emplace_back(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
             function.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT).finalize())
        .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
        .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
        .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, y.descriptor)
        .finalize();
    return y;
}

DnnGraph::Tensor DnnGraph::reduce(cudnnReduceTensorOp_t combine, const Tensor& x, Tensor y) {
    Descriptor function(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    function.set(CUDNN_ATTR_REDUCTION_OPERATOR, combine)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    operations_.emplace_back(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function.finalize())
        .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor)
        .finalize();
    return y;
}

DnnGraph::Tensor DnnGraph::transposed(const Tensor& x, DType dtype) {
    View layout = permuted(x.layout, std::array{0, 1, 3, 2});
    layout.dtype = dtype;
    Tensor y = tensor(std::move(layout), Kind::Passed);
    operations_.emplace_back(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
        .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor)
        .finalize();
    return y;
}

DnnGraph::Tensor DnnGraph::bernoulli(double probability, const Extents& shape, const Tensor& seed,
                                     const Tensor& offset) {
    Descriptor distribution(CUDNN_BACKEND_RNG_DESCRIPTOR);
    distribution.set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI)
        .set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, probability);
    Tensor y = passed(shape);
    operations_.emplace_back(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_RNG_DESC, distribution.finalize())
        .set(CUDNN_ATTR_OPERATION_RNG_SEED, seed.descriptor)
        .set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset.descriptor)
        .set(CUDNN_ATTR_OPERATION_RNG_YDESC, y.descriptor)
        .finalize();
    return y;
}

/// The library tells the groups from the channels of x and of the weights.
void DnnGraph::convolve(const kernel::Conv& conv, const Tensor& x, const Tensor& weights, const Tensor& y) {
    const Window& window = conv.window;
    Descriptor function(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    function.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, library_type(wide(x.layout.dtype)))
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{window.rank()})
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_before)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_after);

    const ConvolutionPass& pass = convolution_passes.at(static_cast<size_t>(conv.pass));
    Descriptor& operation = operations_.emplace_back(pass.type);
    operation.set(pass.convolution, function.finalize())
        .set(pass.x, x.descriptor)
        .set(pass.weights, weights.descriptor)
        .set(pass.y, y.descriptor);
    if (x.layout.dtype == DType::F64) {
        operation.set(pass.alpha, 1.0).set(pass.beta, 0.0);
    } else {
        operation.set(pass.alpha, 1.0F).set(pass.beta, 0.0F);
    }
    operation.finalize();
}

}  // namespace ortrain::cuda
