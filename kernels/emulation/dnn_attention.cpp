#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "kernels/emulation/dnn_descriptors.h"

// cuDNN's fused attention. It knows what each operation means and what the documents ask of the operands.
// Which graphs the library recognises only the library can say, so the tests ask that too.
namespace ortrain::emulation {
namespace {

/// Of four axes, in row-major order.
using Numbers = std::vector<double>;
using Index = std::array<int64_t, 4>;

struct Operation {
    std::vector<DnnTensor> inputs;
    DnnTensor result;
    std::function<Numbers(const std::vector<const Numbers*>&)> compute;
};

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

double rounded(DType dtype, double value) {
    std::array<std::byte, 8> element{};
    store_number(dtype, element.data(), value);
    return load_number(dtype, element.data());
}

void for_each_index(const Extents& shape, const auto& visit) {
    Index index{};
    do {
        visit(index);
    } while (next_index(index, shape));
}

/// The place in `part` of an index into `whole`. Each of its elements stands for a run of the whole's.
int64_t place_in(const Extents& part, const Extents& whole, const Index& index) {
    int64_t place = 0;
    for (size_t axis = 0; axis < index.size(); ++axis)
        place = place * part[axis] + index[axis] * part[axis] / whole[axis];
    return place;
}

/// Only heads come in groups. Any other axis is whole, or one element.
void require_divides(const Extents& part, const Extents& whole) {
    for (size_t axis = 0; axis < whole.size(); ++axis) {
        require(axis == 1 ? whole[axis] % part[axis] == 0 : part[axis] == 1 || part[axis] == whole[axis],
                "the shapes of an operation do not match");
    }
}

Numbers tabulate(const Extents& shape, const auto& compute) {
    Numbers numbers;
    for_each_index(shape, [&](const Index& index) { numbers.push_back(compute(index)); });
    return numbers;
}

double value_of(cudnnPointwiseMode_t mode, const std::array<double, 3>& x) {
    switch (mode) {
        case CUDNN_POINTWISE_ADD: return x[0] + x[1];
        case CUDNN_POINTWISE_SUB: return x[0] - x[1];
        case CUDNN_POINTWISE_MUL: return x[0] * x[1];
        case CUDNN_POINTWISE_DIV: return x[0] / x[1];
        case CUDNN_POINTWISE_EXP: return std::exp(x[0]);
        case CUDNN_POINTWISE_LOG: return std::log(x[0]);
        case CUDNN_POINTWISE_CMP_GE: return x[0] >= x[1];
        case CUDNN_POINTWISE_BINARY_SELECT: return x[2] != 0 ? x[0] : x[1];
        default: throw Refusal{"the pointwise mode is not modelled"};
    }
}

Operation operation_on(const DnnDescriptor& descriptor, std::initializer_list<DnnDescriptor::Name> inputs,
                       DnnDescriptor::Name result) {
    Operation operation{{}, DnnTensor(descriptor.part(result))};
    for (const DnnDescriptor::Name name : inputs) {
        if (descriptor.has(name)) operation.inputs.emplace_back(descriptor.part(name));
    }
    const auto has_four_axes = [](const DnnTensor& tensor) { return tensor.shape.size() == 4; };
    require(has_four_axes(operation.result) && std::ranges::all_of(operation.inputs, has_four_axes),
            "attention's tensors have four axes");
    return operation;
}

Operation pointwise(const DnnDescriptor& descriptor) {
    Operation operation =
        operation_on(descriptor,
                     {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                      CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
                     CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const DnnDescriptor& function = descriptor.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = function.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const bool counts = mode == CUDNN_POINTWISE_GEN_INDEX;
    const bool is_unary = counts || mode == CUDNN_POINTWISE_EXP || mode == CUDNN_POINTWISE_LOG;
    require(operation.inputs.size() == (is_unary                                ? 1
                                        : mode == CUDNN_POINTWISE_BINARY_SELECT ? 3
                                                                                : 2),
            "a pointwise operation has too few or too many operands");
    require(counts == function.has(CUDNN_ATTR_POINTWISE_AXIS), "only an index has an axis");
    const int64_t axis = counts ? function.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS) : 0;
    if (!counts) value_of(mode, {});
    for (const DnnTensor& input : operation.inputs) require_divides(input.shape, operation.result.shape);

    operation.compute = [=, inputs = operation.inputs, shape = operation.result.shape](const auto& given) {
        return tabulate(shape, [&](const Index& index) {
            std::array<double, 3> x{};
            for (size_t i = 0; i < given.size(); ++i)
                x[i] = (*given[i])[place_in(inputs[i].shape, shape, index)];
            return counts ? static_cast<double>(index.at(axis)) : value_of(mode, x);
        });
    };
    return operation;
}

/// Tensor cores round both factors, whatever type the graph gives them.
Operation matmul(const DnnDescriptor& descriptor, DType factors) {
    Operation operation =
        operation_on(descriptor, {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
                     CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    const Extents a = operation.inputs[0].shape;
    const Extents b = operation.inputs[1].shape;
    require(a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2] &&
                operation.result.shape == Extents{a[0], a[1], a[2], b[3]},
            "the shapes of a matmul do not match");
    operation.compute = [=](const auto& given) {
        std::array<Numbers, 2> own{*given[0], *given[1]};
        for (Numbers& numbers : own) {
            for (double& number : numbers) number = rounded(factors, number);
        }
        Numbers sums(a[0] * a[1] * a[2] * b[3]);
        for_each_index(a, [&](const Index& index) {
            const int64_t place = place_in(a, a, index);
            const double* row =
                &own[1][((index[0] * b[1] + index[1] * b[1] / a[1]) * b[2] + index[3]) * b[3]];
            for (int64_t column = 0; column < b[3]; ++column)
                sums[place / a[3] * b[3] + column] += own[0][place] * row[column];
        });
        return sums;
    };
    return operation;
}

Operation reduction(const DnnDescriptor& descriptor) {
    Operation operation = operation_on(descriptor, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC},
                                       CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const auto combine = descriptor.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                             .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    const bool sums = combine == CUDNN_REDUCE_TENSOR_ADD;
    require(sums || combine == CUDNN_REDUCE_TENSOR_MAX, "the reduction is not modelled");
    require_divides(operation.result.shape, operation.inputs[0].shape);
    operation.compute = [sums, whole = operation.inputs[0].shape,
                         part = operation.result.shape](const auto& given) {
        Numbers totals(element_count(part), sums ? 0 : -HUGE_VAL);
        auto next = given[0]->begin();
        for_each_index(whole, [&](const Index& index) {
            double& total = totals[place_in(part, whole, index)];
            total = sums ? total + *next++ : std::max(total, *next++);
        });
        return totals;
    };
    return operation;
}

/// Within attention, a reshape is a transpose.
Operation reshape(const DnnDescriptor& descriptor) {
    Operation operation =
        operation_on(descriptor, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const auto swapped = [](Extents values) {
        std::swap(values[2], values[3]);
        return values;
    };
    const DnnTensor& x = operation.inputs[0];
    require(operation.result.shape == swapped(x.shape) && operation.result.strides == swapped(x.strides),
            "only a reshape that transposes is modelled");
    operation.compute = [from = x.shape, to = operation.result.shape](const auto& given) {
        return tabulate(to, [&](const Index& at) {
            return (*given[0])[place_in(from, from, {at[0], at[1], at[3], at[2]})];
        });
    };
    return operation;
}

Operation bernoulli(const DnnDescriptor& descriptor) {
    Operation operation =
        operation_on(descriptor, {CUDNN_ATTR_OPERATION_RNG_SEED, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC},
                     CUDNN_ATTR_OPERATION_RNG_YDESC);
    const DnnDescriptor& distribution = descriptor.part(CUDNN_ATTR_OPERATION_RNG_DESC);
    const auto probability = distribution.one<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    require(distribution.one<cudnnRngDistribution_t>(CUDNN_ATTR_RNG_DISTRIBUTION) ==
                    CUDNN_RNG_DISTRIBUTION_BERNOULLI &&
                probability > 0 && probability <= 1,
            "dropout is a Bernoulli distribution that keeps something");
    for (const DnnTensor& input : operation.inputs)
        require(input.dtype == DType::I64 && element_count(input.shape) == 1,
                "a seed or an offset is one int64");
    operation.compute = [probability, shape = operation.result.shape](const auto& given) {
        std::mt19937_64 random(static_cast<uint64_t>(given[0]->front()) * 3 +
                               static_cast<uint64_t>(given[1]->front()));
        return tabulate(shape, [&](const Index& /*index*/) { return random() * 0x1p-64 < probability; });
    };
    return operation;
}

Operation operation_of(const DnnDescriptor& descriptor, DType factors) {
    switch (descriptor.type) {
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(descriptor);
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return matmul(descriptor, factors);
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduction(descriptor);
        case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(descriptor);
        case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR: return bernoulli(descriptor);
        default: throw Refusal{"the operation is not modelled within attention"};
    }
}

/// The library does not check these, and gives wrong numbers or faults.
void check_layout(const DnnTensor& tensor, DType factors) {
    if (tensor.is_by_value || tensor.dtype == DType::I64) return;
    if (tensor.dtype == DType::F32) {
        require(tensor.shape[3] == 1 && tensor.strides == row_major_strides(tensor.shape),
                "in float32, attention has only its dense totals");
        return;
    }
    require(tensor.dtype == factors, "attention's operands have one type");
    const int along = tensor.strides[3] == 1 ? 3 : 2;
    for (int axis = 0; axis < 4; ++axis) {
        require(axis == along ? tensor.strides[axis] == 1 : tensor.strides[axis] % 8 == 0,
                "attention's rows are contiguous, and aligned to 16 bytes");
    }
}

std::byte* element_of(const DnnTensor& tensor, const DnnAddresses& at, const Index& index) {
    const int64_t offset = std::inner_product(index.begin(), index.end(), tensor.strides.begin(), int64_t{});
    return static_cast<std::byte*>(at.at(tensor.id)) + offset * size_of(tensor.dtype);
}

void run(const std::vector<Operation>& operations, const DnnAddresses& at) {
    std::map<int64_t, Numbers> known;
    for (const auto& [inputs, result, compute] : operations) {
        std::vector<const Numbers*> given;
        for (const DnnTensor& input : inputs) {
            const auto load = [&](const Index& index) {
                return load_number(input.dtype, element_of(input, at, index));
            };
            if (!known.contains(input.id)) known[input.id] = tabulate(input.shape, load);
            given.push_back(&known[input.id]);
        }
        Numbers& numbers = known[result.id] = compute(given);
        for (double& number : numbers) number = rounded(result.dtype, number);
        if (result.is_virtual) continue;
        auto next = numbers.begin();
        for_each_index(result.shape, [&](const Index& index) {
            store_number(result.dtype, element_of(result, at, index), *next++);
        });
    }
}

}  // namespace

DnnWork as_attention(const std::vector<DnnDescriptor>& descriptors) {
    const auto first =
        std::ranges::find(descriptors, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, &DnnDescriptor::type);
    require(first != descriptors.end(), "the graph is not modelled");
    const DnnTensor q(first->part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    const DnnTensor scores(first->part(CUDNN_ATTR_OPERATION_MATMUL_CDESC));

    DnnWork work{.is_supported = is_half(q.dtype) && architecture() >= 80};
    std::vector<Operation> operations;
    std::set<int64_t> seen;
    for (const DnnDescriptor& descriptor : descriptors) {
        const Operation& operation = operations.emplace_back(operation_of(descriptor, q.dtype));
        for (const DnnTensor& input : operation.inputs) {
            if (!seen.insert(input.id).second) continue;
            require(!input.is_virtual, "a virtual tensor is read before it is made");
            check_layout(work.inputs.emplace_back(input), q.dtype);
        }
        require(seen.insert(operation.result.id).second, "two operations make one tensor");
        if (!operation.result.is_virtual) check_layout(work.outputs.emplace_back(operation.result), q.dtype);
    }
    for (const int64_t width : {q.shape[3], work.outputs.back().shape[3]})
        work.is_supported &= width % 8 == 0 && width <= (architecture() == 90 ? 256 : 128);
    const bool is_gradient = work.outputs.size() > 2;
    work.workspace_bytes = is_gradient ? 2 * element_count(scores.shape) : 0;
    work.run = [operations](const DnnAddresses& at, bool /*uses_tensor_cores*/) { run(operations, at); };
    return work;
}

}  // namespace ortrain::emulation
