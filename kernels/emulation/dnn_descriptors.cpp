#include "kernels/emulation/dnn_descriptors.h"

#include <algorithm>
#include <array>
#include <span>

namespace ortrain::emulation {
namespace {

struct Attribute {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    bool is_required;
};

#define ATTRIBUTE(owner, name, type, is_required) \
    Attribute { CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##name, CUDNN_TYPE_##type, is_required }
#define REQUIRED(owner, name, type) ATTRIBUTE(owner, name, type, true)
#define OPTIONAL(owner, name, type) ATTRIBUTE(owner, name, type, false)

/// Those that are modelled.
constexpr std::array attributes{
    REQUIRED(TENSOR, TENSOR_UNIQUE_ID, INT64),
    REQUIRED(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE),
    REQUIRED(TENSOR, TENSOR_DIMENSIONS, INT64),
    REQUIRED(TENSOR, TENSOR_STRIDES, INT64),
    REQUIRED(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64),
    OPTIONAL(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN),
    OPTIONAL(TENSOR, TENSOR_IS_BY_VALUE, BOOLEAN),
    REQUIRED(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE),
    REQUIRED(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE),
    REQUIRED(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64),
    REQUIRED(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64),
    REQUIRED(CONVOLUTION, CONVOLUTION_DILATIONS, INT64),
    REQUIRED(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64),
    REQUIRED(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_X, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_Y, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT),
    REQUIRED(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_DX, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_W, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_DY, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
             BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_ALPHA, FLOAT),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_BETA, FLOAT),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_X, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_DW, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_DY, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
             BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, FLOAT),
    REQUIRED(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_BETA, FLOAT),
    REQUIRED(POINTWISE, POINTWISE_MODE, POINTWISE_MODE),
    REQUIRED(POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE),
    OPTIONAL(POINTWISE, POINTWISE_AXIS, INT64),
    REQUIRED(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_POINTWISE, OPERATION_POINTWISE_XDESC, BACKEND_DESCRIPTOR),
    OPTIONAL(OPERATION_POINTWISE, OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR),
    OPTIONAL(OPERATION_POINTWISE, OPERATION_POINTWISE_TDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_POINTWISE, OPERATION_POINTWISE_YDESC, BACKEND_DESCRIPTOR),
    REQUIRED(MATMUL, MATMUL_COMP_TYPE, DATA_TYPE),
    REQUIRED(OPERATION_MATMUL, OPERATION_MATMUL_DESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_MATMUL, OPERATION_MATMUL_ADESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_MATMUL, OPERATION_MATMUL_BDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_MATMUL, OPERATION_MATMUL_CDESC, BACKEND_DESCRIPTOR),
    REQUIRED(REDUCTION, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE),
    REQUIRED(REDUCTION, REDUCTION_COMP_TYPE, DATA_TYPE),
    REQUIRED(OPERATION_REDUCTION, OPERATION_REDUCTION_DESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_REDUCTION, OPERATION_REDUCTION_XDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_REDUCTION, OPERATION_REDUCTION_YDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_RESHAPE, OPERATION_RESHAPE_XDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_RESHAPE, OPERATION_RESHAPE_YDESC, BACKEND_DESCRIPTOR),
    REQUIRED(RNG, RNG_DISTRIBUTION, RNG_DISTRIBUTION),
    REQUIRED(RNG, RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE),
    REQUIRED(OPERATION_RNG, OPERATION_RNG_DESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_RNG, OPERATION_RNG_SEED, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_RNG, OPERATION_RNG_OFFSET_DESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATION_RNG, OPERATION_RNG_YDESC, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR),
    REQUIRED(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE),
    REQUIRED(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    REQUIRED(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE),
    REQUIRED(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR),
    REQUIRED(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE),
    REQUIRED(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64),
    REQUIRED(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR),
    REQUIRED(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR),
};

int64_t element_bytes(cudnnBackendAttributeType_t type) {
    if (type == CUDNN_TYPE_BOOLEAN) return 1;
    const std::array wide{CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE, CUDNN_TYPE_VOID_PTR, CUDNN_TYPE_HANDLE};
    return std::ranges::count(wide, type) > 0 ? 8 : 4;
}

bool is_set(const DnnDescriptor& descriptor, DnnDescriptor::Name name) {
    return descriptor.has(name) && descriptor.one<uint8_t>(name) != 0;
}

}  // namespace

void DnnDescriptor::set(Name name, cudnnBackendAttributeType_t of, int64_t count, const void* elements) {
    require(!is_final, "a descriptor cannot change once it is finalized");
    require(count > 0 && elements != nullptr, "an attribute has no elements");
    const auto* known = std::ranges::find(attributes, name, &Attribute::name);
    require(known != attributes.end() && known->owner == type, "the attribute is another's, or not modelled");
    const bool is_wider_factor = known->type == CUDNN_TYPE_FLOAT && of == CUDNN_TYPE_DOUBLE;
    require(known->type == of || is_wider_factor, "the attribute has another type");
    if (of != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const auto* first = static_cast<const std::byte*>(elements);
        values[name].assign(first, first + count * element_bytes(of));
        return;
    }
    parts[name].clear();
    for (const void* handle : std::span(static_cast<void* const*>(elements), count))
        require(parts[name].emplace_back(get<DnnDescriptor>(handle)).is_final, "a part is not finalized");
}

void DnnDescriptor::require_complete() const {
    for (const Attribute& attribute : attributes)
        require(attribute.owner != type || !attribute.is_required || has(attribute.name),
                "an attribute is missing");
}

DType type_of(cudnnDataType_t type) {
    switch (type) {
        case CUDNN_DATA_FLOAT: return DType::F32;
        case CUDNN_DATA_DOUBLE: return DType::F64;
        case CUDNN_DATA_HALF: return DType::F16;
        case CUDNN_DATA_BFLOAT16: return DType::BF16;
        case CUDNN_DATA_INT32: return DType::I32;
        case CUDNN_DATA_INT64: return DType::I64;
        case CUDNN_DATA_BOOLEAN: return DType::Bool;
        default: throw Refusal{"the type is not modelled"};
    }
}

DnnTensor::DnnTensor(const DnnDescriptor& descriptor)
    : id(descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      dtype(type_of(descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE))),
      shape(descriptor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      strides(descriptor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
      alignment(descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      is_virtual(is_set(descriptor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      is_by_value(is_set(descriptor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    require(shape.size() == strides.size() && shape.size() <= CUDNN_DIM_MAX,
            "the strides do not match the axes");
    require(std::ranges::min(shape) > 0 && std::ranges::min(strides) > 0,
            "an extent or a stride is not positive");
    require(alignment % size_of(dtype) == 0, "the alignment is no multiple of an element");
    require(!is_by_value || (!is_virtual && element_count(shape) == 1),
            "only one number can be passed by value");
}

Range DnnTensor::range(const void* first) const {
    int64_t last = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
    return {first, (last + 1) * size_of(dtype)};
}

}  // namespace ortrain::emulation
