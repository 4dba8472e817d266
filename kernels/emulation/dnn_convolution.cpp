#include <algorithm>
#include <array>

#include "kernels/emulation/dnn_descriptors.h"
#include "kernels/emulation/numbers.h"

// cuDNN's convolutions, of channels-last images and filters.
namespace ortrain::emulation {
namespace {

enum Operand : uint8_t { X, W, Y };

struct Pass {
    cudnnBackendDescriptorType_t type;
    Operand result;
    std::array<DnnDescriptor::Name, 3> operands;
    DnnDescriptor::Name convolution, alpha, beta;
};

#define PASS(type, result, prefix, x, w, y)                                                                 \
    Pass {                                                                                                  \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, result, {prefix##x, prefix##w, prefix##y}, \
            prefix##CONV_DESC, prefix##ALPHA, prefix##BETA                                                  \
    }

constexpr std::array passes{
    PASS(FORWARD, Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    PASS(BACKWARD_DATA, X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
    PASS(BACKWARD_FILTER, W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY)};

/// Whatever the layout, the extents come as [N, C, spatial...] or [K, C, window...].
struct Problem {
    std::array<DnnTensor, 3> arrays;
    Extents pads, strides, dilations;
    int64_t groups = 1;
};

Extents spatial(const DnnTensor& array) { return {array.shape.begin() + 2, array.shape.end()}; }

bool is_channels_last(const DnnTensor& array) {
    Extents moved = array.shape;
    std::rotate(moved.begin() + 1, moved.begin() + 2, moved.end());
    Extents strides = row_major_strides(moved);
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return strides == array.strides;
}

void check(const Problem& problem) {
    const auto& [x, w, y] = problem.arrays;
    const size_t rank = problem.pads.size() + 2;
    require(rank == 4 || rank == 5, "a convolution has two or three spatial axes");
    require(x.shape.size() == rank && w.shape.size() == rank && y.shape.size() == rank &&
                problem.strides.size() == rank - 2 && problem.dilations.size() == rank - 2,
            "the ranks differ");
    require(std::ranges::min(problem.pads) >= 0 && std::ranges::min(problem.strides) > 0 &&
                std::ranges::min(problem.dilations) > 0,
            "a pad is negative, or a stride or dilation not positive");
    require(std::ranges::all_of(problem.arrays, is_channels_last),
            "only dense, channels-last arrays are modelled");
    require(x.dtype == w.dtype && x.dtype == y.dtype, "the types differ");
    require(x.shape[0] == y.shape[0] && x.shape[1] == w.shape[1] * problem.groups &&
                y.shape[1] == w.shape[0] && w.shape[0] % problem.groups == 0,
            "the batches or the channels do not match");
    for (size_t i = 0; i + 2 < rank; ++i) {
        const int64_t room =
            x.shape[2 + i] + 2 * problem.pads[i] - ((w.shape[2 + i] - 1) * problem.dilations[i] + 1);
        require(room >= 0 && y.shape[2 + i] == 1 + room / problem.strides[i], "the output has another size");
    }
}

Problem problem_of(const DnnDescriptor& operation, const Pass& pass) {
    const DnnDescriptor& function = operation.part(pass.convolution);
    const auto array = [&](Operand i) { return DnnTensor(operation.part(pass.operands[i])); };
    Problem problem{{array(X), array(W), array(Y)},
                    function.all<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                    function.all<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                    function.all<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
    problem.groups = problem.arrays[X].shape.at(1) / problem.arrays[W].shape.at(1);
    check(problem);

    const DType compute = type_of(function.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE));
    require(compute == (problem.arrays[X].dtype == DType::F64 ? DType::F64 : DType::F32),
            "the compute type does not go with the data");
    require(function.one<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == std::ssize(problem.pads) &&
                function.all<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == problem.pads,
            "uneven padding is not modelled");
    require(function.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
            "flipped filters are not modelled");
    for (const auto& [name, wanted] : {std::pair(pass.alpha, 1), std::pair(pass.beta, 0)}) {
        const std::vector<std::byte>& factor = operation.values.at(name);
        require(std::ssize(factor) == size_of(compute), "alpha and beta must have the compute type");
        require(load_number(compute, factor.data()) == wanted, "blending is not modelled");
    }
    return problem;
}

/// Calls visit(pixel of x, tap, pixel of y) for each tap that falls inside an image.
template <class Visit>
void for_each_tap(const Problem& problem, const Visit& visit) {
    const auto& [arrays, pads, strides, dilations, groups] = problem;
    const Extents inputs = spatial(problem.arrays[X]);
    const Extents window = spatial(problem.arrays[W]);
    const Extents outputs = spatial(problem.arrays[Y]);
    Extents place(outputs.size());
    Extents offset(outputs.size());
    int64_t target = 0;
    for (int64_t image = 0; image < problem.arrays[X].shape[0]; ++image) {
        do {
            int64_t tap = 0;
            do {
                int64_t source = image;
                bool is_inside = true;
                for (size_t i = 0; i < place.size(); ++i) {
                    const int64_t at = place[i] * strides[i] - pads[i] + offset[i] * dilations[i];
                    is_inside = is_inside && at >= 0 && at < inputs[i];
                    source = source * inputs[i] + at;
                }
                if (is_inside) visit(source, tap, target);
                ++tap;
            } while (next_index(offset, window));
            ++target;
        } while (next_index(place, outputs));
    }
}

/// Each pass sums the products of two operands into the third.
void convolve(const Problem& problem, const std::array<Range, 3>& ranges, Operand result,
              bool uses_tensor_cores) {
    const DType dtype = problem.arrays[X].dtype;
    const bool is_tf32 = dtype == DType::F32 && uses_tensor_cores && architecture() >= 80;
    std::array<std::vector<double>, 3> numbers;
    for (const Operand i : {X, W, Y})
        numbers[i] = i == result ? std::vector<double>(ranges[i].bytes / size_of(dtype))
                                 : read_numbers(dtype, ranges[i], is_tf32);

    const int64_t groups = problem.groups;
    const int64_t outputs = problem.arrays[W].shape[0];
    const int64_t inputs = problem.arrays[W].shape[1];
    const int64_t taps = element_count(spatial(problem.arrays[W]));
    for_each_tap(problem, [&](int64_t source, int64_t tap, int64_t target) {
        for (int64_t k = 0; k < outputs; ++k) {
            double* x = &numbers[X][(source * groups + k / (outputs / groups)) * inputs];
            double* w = &numbers[W][(k * taps + tap) * inputs];
            double y = numbers[Y][target * outputs + k];
            if (result == X) {
#pragma omp simd
                for (int64_t c = 0; c < inputs; ++c) x[c] += y * w[c];
            } else if (result == W) {
#pragma omp simd
                for (int64_t c = 0; c < inputs; ++c) w[c] += y * x[c];
            } else {
#pragma omp simd reduction(+ : y)
                for (int64_t c = 0; c < inputs; ++c) y += x[c] * w[c];
                numbers[Y][target * outputs + k] = y;
            }
        }
    });
    auto* element = static_cast<std::byte*>(const_cast<void*>(ranges[result].first));
    for (const double number : numbers[result])
        store_number(dtype, std::exchange(element, element + size_of(dtype)), number);
}

}  // namespace

std::optional<DnnWork> as_convolution(const DnnDescriptor& operation) {
    const auto* pass = std::ranges::find(passes, operation.type, &Pass::type);
    if (pass == passes.end()) return std::nullopt;
    const Problem problem = problem_of(operation, *pass);
    DnnWork work;
    for (const Operand i : {X, W, Y})
        (i == pass->result ? work.outputs : work.inputs).push_back(problem.arrays[i]);
    const DType dtype = problem.arrays[X].dtype;
    work.is_supported = dtype != DType::F64 && (dtype != DType::BF16 || architecture() >= 80);
    work.workspace_bytes = problem.arrays[W].range(nullptr).bytes + 4096;
    work.run = [problem, result = pass->result](const DnnAddresses& at, bool uses_tensor_cores) {
        std::array<Range, 3> ranges;
        for (const Operand i : {X, W, Y}) ranges[i] = problem.arrays[i].range(at.at(problem.arrays[i].id));
        convolve(problem, ranges, result, uses_tensor_cores);
    };
    return work;
}

}  // namespace ortrain::emulation
