#include <cublasLt.h>

#include <array>
#include <cstring>

#include "kernels/emulation/numbers.h"

// cuBLASLt: D = alpha op(A) op(B) + beta C, and a bias. Matrices lie by columns.
namespace ortrain::emulation {
namespace {

struct Blas {
    int device = current_device();
};

DType dtype_of(cudaDataType_t type) {
    switch (type) {
        case CUDA_R_32F: return DType::F32;
        case CUDA_R_64F: return DType::F64;
        case CUDA_R_16F: return DType::F16;
        case CUDA_R_16BF: return DType::BF16;
        default: throw Refusal{"the type is not modelled"};
    }
}

struct Layout {
    DType dtype = DType::F32;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t leading = 0;
    int32_t count = 1;
    int64_t batch_stride = 0;

    bool operator==(const Layout&) const = default;

    int64_t at(int64_t matrix, int64_t row, int64_t column) const {
        return matrix * batch_stride + column * leading + row;
    }
    Range range(const void* first) const {
        return {first, (at(count - 1, rows - 1, columns - 1) + 1) * size_of(dtype)};
    }

    bool is_aligned(const void* first, int64_t bytes) const {
        return range(first).is_aligned(std::max(bytes, size_of(dtype))) &&
               (count == 1 || batch_stride * size_of(dtype) % bytes == 0);
    }
};

struct Operation {
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
    DType scale = DType::F32;
    int32_t transposes_a = CUBLAS_OP_N;
    int32_t transposes_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void* bias = nullptr;
};

/// An algorithm is one of these too: it needs all that it was allowed.
struct Preference {
    uint64_t workspace_bytes = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    std::array<uint32_t, 4> alignments{256, 256, 256, 256};
    uint64_t mark = 0;
};

constexpr uint64_t algorithm_mark = 0xa190;
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

struct Problem {
    Operation operation;
    Layout a, b, c, d;

    bool flips_a() const { return operation.transposes_a != CUBLAS_OP_N; }
    bool flips_b() const { return operation.transposes_b != CUBLAS_OP_N; }
    int64_t depth() const { return flips_a() ? a.rows : a.columns; }
    bool has_bias() const { return operation.epilogue == CUBLASLT_EPILOGUE_BIAS; }
};

/// As in the table under cublasLtMatmul.
void check_types(const Problem& problem) {
    const auto& [operation, a, b, c, d] = problem;
    require(a.dtype == b.dtype && c.dtype == d.dtype, "A and B, or C and D, differ in type");
    const bool is_fp16_or_bf16 = size_of(a.dtype) == 2;
    require(c.dtype == a.dtype || (is_fp16_or_bf16 && c.dtype == DType::F32),
            "the type of C does not go with that of A");
    const bool is_double = a.dtype == DType::F64;
    require(operation.scale == (is_double ? DType::F64 : DType::F32),
            "the scale type does not go with the matrices");
    require(operation.compute == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
                (a.dtype == DType::F32 && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32),
            "the compute type does not go with the matrices");
}

Problem problem_of(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                   const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
    require(get<Blas>(handle).device == current_device(), "the handle is another device's");
    const Problem problem{get<Operation>(operation), get<Layout>(layouts[0]), get<Layout>(layouts[1]),
                          get<Layout>(layouts[2]), get<Layout>(layouts[3])};
    const auto& [_, a, b, c, d] = problem;
    check_types(problem);
    require((problem.flips_a() ? a.columns : a.rows) == d.rows &&
                (problem.flips_b() ? b.rows : b.columns) == d.columns &&
                (problem.flips_b() ? b.columns : b.rows) == problem.depth() && c.rows == d.rows &&
                c.columns == d.columns,
            "the shapes do not match");
    require(a.count == d.count && b.count == d.count && c.count == d.count, "the batch counts differ");
    require(d.count == 1 || d.batch_stride >= d.rows, "the matrices of D overlap");
    require(problem.has_bias() || problem.operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
            "the epilogue is not modelled");
    return problem;
}

struct Operands {
    double alpha, beta;
    Range a, b, c, d, bias;
};

void multiply(const Problem& problem, const Operands& at) {
    const auto& [operation, a, b, c, d] = problem;
    const bool is_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<double> a_numbers = read_numbers(a.dtype, at.a, is_tf32);
    const std::vector<double> b_numbers = read_numbers(b.dtype, at.b, is_tf32);
    const std::vector<double> added = read_numbers(c.dtype, at.c);
    const std::vector<double> bias = read_numbers(d.dtype, at.bias);
    auto* result = static_cast<std::byte*>(const_cast<void*>(at.d.first));
    const int64_t step_a = problem.flips_a() ? 1 : a.leading;
    const int64_t step_b = problem.flips_b() ? b.leading : 1;
    for (int64_t matrix = 0; matrix < d.count; ++matrix) {
        for (int64_t j = 0; j < d.columns; ++j) {
            const double* column = &b_numbers[problem.flips_b() ? b.at(matrix, j, 0) : b.at(matrix, 0, j)];
            for (int64_t i = 0; i < d.rows; ++i) {
                const double* row = &a_numbers[problem.flips_a() ? a.at(matrix, 0, i) : a.at(matrix, i, 0)];
                double sum = 0;
                for (int64_t k = 0; k < problem.depth(); ++k) sum += row[k * step_a] * column[k * step_b];
                sum *= at.alpha;
                if (!added.empty()) sum += at.beta * added[c.at(matrix, i, j)];
                if (!bias.empty()) sum += bias[i];
                store_number(d.dtype, result + d.at(matrix, i, j) * size_of(d.dtype), sum);
            }
        }
    }
}

template <class Field>
void assign(Field& field, const void* value, size_t bytes) {
    require(value != nullptr && bytes == sizeof(Field), "the attribute has another size");
    std::memcpy(static_cast<void*>(&field), value, bytes);
}

template <class Body>
cublasStatus_t blas_call(const char* name, const Body& body) {
    return call(name, CUBLAS_STATUS_INVALID_VALUE, body);
}

}  // namespace
}  // namespace ortrain::emulation

using namespace ortrain;
using namespace ortrain::emulation;

const char* cublasLtGetStatusString(cublasStatus_t) { return "refused by the emulation"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    return blas_call(__func__, [&] {
        require_no_capture();
        create<Blas>(handle);
    });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return blas_call(__func__, [&] { destroy<Blas>(handle); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    return blas_call(__func__, [&] {
        require(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows),
                "the leading dimension is less than a column");
        create<Layout>(layout) = {emulation::dtype_of(type), static_cast<int64_t>(rows),
                                  static_cast<int64_t>(columns), leading};
    });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
    return blas_call(__func__, [&] {
        Layout& layout = get<Layout>(handle);
        switch (attribute) {
            case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: assign(layout.count, value, bytes); break;
            case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
                assign(layout.batch_stride, value, bytes);
                break;
            default: throw Refusal{"the attribute is not modelled"};
        }
        require(layout.count > 0 && layout.batch_stride >= 0, "the batch is empty, or runs backwards");
    });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return blas_call(__func__, [&] { destroy<Layout>(layout); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    return blas_call(__func__, [&] { create<Operation>(operation) = {compute, emulation::dtype_of(scale)}; });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
    return blas_call(__func__, [&] {
        Operation& operation = get<Operation>(handle);
        switch (attribute) {
            case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.transposes_a, value, bytes);
            case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.transposes_b, value, bytes);
            case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, value, bytes);
            case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, value, bytes);
            default: throw Refusal{"the attribute is not modelled"};
        }
    });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
    return blas_call(__func__, [&] { destroy<Operation>(operation); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
    return blas_call(__func__, [&] { create<Preference>(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
    return blas_call(__func__, [&] {
        Preference& preference = get<Preference>(handle);
        switch (attribute) {
            case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
                return assign(preference.workspace_bytes, value, bytes);
            case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
                return assign(preference.reductions, value, bytes);
            case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
                return assign(preference.alignments[0], value, bytes);
            case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
                return assign(preference.alignments[1], value, bytes);
            case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
                return assign(preference.alignments[2], value, bytes);
            case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
                return assign(preference.alignments[3], value, bytes);
            default: throw Refusal{"the attribute is not modelled"};
        }
    });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return blas_call(__func__, [&] { destroy<Preference>(preference); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
    return blas_call(__func__, [&] {
        require(wanted > 0, "no algorithm is asked for");
        *found = 0;
        if (problem_of(handle, operation, {a, b, c, d}).a.dtype == DType::BF16 && architecture() < 80)
            return CUBLAS_STATUS_NOT_SUPPORTED;
        Preference algorithm = get<Preference>(preference);
        algorithm.mark = algorithm_mark;
        results[0] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
        std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
        *found = 1;
        return CUBLAS_STATUS_SUCCESS;
    });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t of_a, const void* b,
                              cublasLtMatrixLayout_t of_b, const void* beta, const void* c,
                              cublasLtMatrixLayout_t of_c, void* d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t* chosen, void* room, size_t room_bytes,
                              cudaStream_t stream) {
    return blas_call(__func__, [&] {
        const Problem problem = problem_of(handle, operation, {of_a, of_b, of_c, of_d});
        require(chosen != nullptr, "an implicit search for an algorithm is not modelled");
        Preference algorithm;
        assign(algorithm, chosen, sizeof(algorithm));
        require(algorithm.mark == algorithm_mark, "the algorithm is not one that the heuristic gave");
        require(problem.a.is_aligned(a, algorithm.alignments[0]) &&
                    problem.b.is_aligned(b, algorithm.alignments[1]) &&
                    problem.c.is_aligned(c, algorithm.alignments[2]) &&
                    problem.d.is_aligned(d, algorithm.alignments[3]),
                "a matrix is less aligned than the heuristic was told");
        const Range workspace{room, static_cast<int64_t>(room_bytes)};
        require(room_bytes >= algorithm.workspace_bytes && workspace.is_aligned(256),
                "the workspace is too small, or not aligned to 256 bytes");

        const DType scale = problem.operation.scale;
        Operands at{
            read_scale(scale, alpha), read_scale(scale, beta), problem.a.range(a), problem.b.range(b), {},
            problem.d.range(d)};
        if (at.beta != 0) at.c = problem.c.range(c);
        if (problem.has_bias()) at.bias = {problem.operation.bias, problem.d.rows * size_of(problem.d.dtype)};
        require(c == d ? problem.c == problem.d : !at.c.overlaps(at.d),
                "C and D overlap without being the same");
        for (const Range& input : {at.a, at.b, at.bias, workspace})
            require(!input.overlaps(at.d), "D overlaps an input or the workspace");
        for (const Range& input : {at.a, at.b, at.c, at.bias})
            require(!input.overlaps(workspace), "the workspace overlaps an input");
        enqueue(stream, {at.a, at.b, at.c, at.d, at.bias, workspace}, [=] {
            soil(workspace);
            multiply(problem, at);
        });
    });
}
