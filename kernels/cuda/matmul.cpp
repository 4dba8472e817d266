#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/libraries/cublas.h"

// Matmuls of floats go to cuBLASLt, through temporaries where it cannot take an operand as it is.
namespace ortrain::cuda {
namespace {

constexpr int64_t least_library_bytes = int64_t{1} << 20;
constexpr int64_t most_library_bytes = int64_t{32} << 20;

void check(cublasStatus_t status, std::string_view call) {
    if (status != CUBLAS_STATUS_SUCCESS) throw failure(call, cublasLtGetStatusString(status));
}

struct Blas {
    explicit Blas(const Device& /*device*/) { CHECKED(cublasLtCreate, handle.slot()); }

    Owned<cublasLtHandle_t, cublasLtDestroy> handle;
};

/// result = a x b + addend
struct Problem {
    View a;
    View b;
    View result;
    std::optional<View> addend;
};

// ---- Matrices, which are the last two axes ----

int64_t rows_of(const View& view) { return view.shape.end()[-2]; }
int64_t columns_of(const View& view) { return view.shape.back(); }
int64_t row_stride(const View& view) { return view.strides.end()[-2]; }
int64_t column_stride(const View& view) { return view.strides.back(); }

View transposed(View view) {
    std::swap(view.shape.end()[-2], view.shape.back());
    std::swap(view.strides.end()[-2], view.strides.back());
    return view;
}

bool lies_by_columns(const View& view) {
    return (rows_of(view) == 1 || row_stride(view) == 1) &&
           (columns_of(view) == 1 || column_stride(view) >= rows_of(view));
}

/// The one stride that steps through all the batch axes, if there is one.
std::optional<int64_t> batch_stride(View view) {
    view.shape.resize(view.shape.size() - 2);
    view.strides.resize(view.shape.size());
    coalesce({&view, 1});
    if (view.rank() == 0) return 0;
    return view.rank() == 1 && view.strides[0] >= 0 ? std::optional(view.strides[0]) : std::nullopt;
}

// ---- Without the library ----

/// A thread to an element.
Launch plain_matmul(const Problem& problem) {
    const auto& [a, b, result, addend] = problem;
    const auto offset = [&](const View& view) { return offset_code("item", result.shape, view.strides); };
    View row_of_a = a;
    View column_of_b = b;
    row_of_a.strides.back() = column_of_b.strides.end()[-2] = 0;
    std::vector arguments{reading("a", a), reading("b", b), writing("result", result)};
    if (addend) arguments.push_back(reading("addend", *addend));
    return {
        "matmul", arguments, grid_for(result.size()), "scalar.cuh",
        fmt::format("using Total = {};\n"
                    "const i64 item = thread_in_grid();\n"
                    "if (item >= {}) return;\n"
                    "Total sum = cast<Total>({});\n"
                    "for (i64 k = 0; k < {}; ++k)\n"
                    "    sum = multiply_add(cast<Total>(a[{} + k * {}]), cast<Total>(b[{} + k * {}]), sum);\n"
                    "result[{}] = cast<{}>(sum);",
                    type_name(wide(result.dtype)), result.size(),
                    addend ? fmt::format("addend[{}]", offset(*addend)) : "0", columns_of(a),
                    offset(row_of_a), column_stride(a), offset(column_of_b), row_stride(b), offset(result),
                    type_name(result.dtype))};
}

// ---- With it ----

cudaDataType_t library_type(DType dtype) {
    static constexpr std::array types{CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF};
    return types.at(static_cast<size_t>(dtype));
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

/// The library's matrices lie by columns, so one that lies by rows is described as its transpose.
Layout layout_of(const View& matrices) {
    const View view = lies_by_columns(matrices) ? matrices : transposed(matrices);
    Layout layout;
    CHECKED(cublasLtMatrixLayoutCreate, layout.slot(), library_type(view.dtype), rows_of(view),
            columns_of(view), columns_of(view) == 1 ? rows_of(view) : column_stride(view));
    const auto count = static_cast<int32_t>(view.size() / rows_of(view) / columns_of(view));
    const int64_t stride = batch_stride(view).value();
    CHECKED(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
            sizeof(count));
    CHECKED(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
            sizeof(stride));
    return layout;
}

/// One number for each row of a result that lies by columns.
bool is_bias(const View& addend) {
    return row_stride(addend) == 1 && distinct_elements(addend) == rows_of(addend) &&
           addend.size() == rows_of(addend) * columns_of(addend) && columns_of(addend) > 1;
}

/// A call of the library, with every choice made for the addresses of its first run. The result lies by
/// columns, and the addend is a bias or lies as the result does.
class Gemm {
public:
    Gemm(Device& device, Problem problem, View workspace)
        : device_(device),
          problem_(std::move(problem)),
          workspace_(std::move(workspace)),
          has_bias_(problem_.addend && is_bias(*problem_.addend)) {}

    void run(const Addresses& at) {
        const DType dtype = problem_.a.dtype;
        const bool lacks_type = dtype == DType::BF16 && device_.is_dry() && device_.architecture() < 80;
        if (!device_.is_dry() && alignments_ != alignments_of(at)) choose(at);
        if (is_refused_ || lacks_type) return run_plain(at);
        const bool is_rounded = is_fp16_or_bf16(dtype) || (dtype == DType::F32 && device_.options().tf32);
        if (!device_.announce({.path = "cuBLASLt", .uses_tensor_cores = is_rounded})) return;

        const auto& [a, b, result, addend] = problem_;
        if (has_bias_) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.of(*addend));
        const cublasStatus_t status =
            cublasLtMatmul(device_.shared<Blas>().handle, operation_, scalar(true), at.of(a), a_, at.of(b),
                           b_, scalar(addend && !has_bias_), at.of(added()), result_, at.of(result), result_,
                           &algorithm_, at.of(workspace_), workspace_.size(), device_.stream());
        if (status != CUBLAS_STATUS_NOT_SUPPORTED) return check(status, "cublasLtMatmul");
        is_refused_ = true;  // it may refuse what its own heuristic chose
        run_plain(at);
    }

private:
    using Alignments = std::array<uint32_t, 4>;

    const View& added() const { return problem_.addend && !has_bias_ ? *problem_.addend : problem_.result; }

    const void* scalar(bool is_one) const {
        static constexpr std::array floats{0.0F, 1.0F};
        static constexpr std::array doubles{0.0, 1.0};
        return problem_.a.dtype == DType::F64 ? static_cast<const void*>(&doubles[is_one]) : &floats[is_one];
    }

    /// What the first element of every matrix, and of each of its columns, is aligned to.
    Alignments alignments_of(const Addresses& at) const {
        const auto of = [&](const View& view) {
            uint64_t bits = reinterpret_cast<uint64_t>(at.of(view)) | 256;
            for (int axis = 0; axis < view.rank(); ++axis) {
                const bool is_within_line = axis >= view.rank() - 2 && view.strides[axis] == 1;
                if (view.shape[axis] > 1 && !is_within_line) bits |= view.strides[axis] * size_of(view.dtype);
            }
            return uint32_t{1} << std::countr_zero(bits);
        };
        return {of(problem_.a), of(problem_.b), of(added()), of(problem_.result)};
    }

    template <class Value>
    void set(cublasLtMatmulDescAttributes_t attribute, const Value& value) {
        CHECKED(cublasLtMatmulDescSetAttribute, operation_, attribute, static_cast<const void*>(&value),
                sizeof(Value));
    }

    void describe(const Addresses& at) {
        const DType dtype = problem_.a.dtype;
        const cublasComputeType_t compute = dtype == DType::F64 ? CUBLAS_COMPUTE_64F
                                            : dtype == DType::F32 && device_.options().tf32
                                                ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                : CUBLAS_COMPUTE_32F;
        CHECKED(cublasLtMatmulDescCreate, operation_.slot(), compute, library_type(wide(dtype)));
        set(CUBLASLT_MATMUL_DESC_TRANSA, lies_by_columns(problem_.a) ? CUBLAS_OP_N : CUBLAS_OP_T);
        set(CUBLASLT_MATMUL_DESC_TRANSB, lies_by_columns(problem_.b) ? CUBLAS_OP_N : CUBLAS_OP_T);
        if (has_bias_) {
            set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
            set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.of(*problem_.addend));
        }
        a_ = layout_of(problem_.a);
        b_ = layout_of(problem_.b);
        result_ = layout_of(problem_.result);
    }

    void choose(const Addresses& at) {
        describe(at);
        const Alignments alignments = alignments_of(at);
        Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
        CHECKED(cublasLtMatmulPreferenceCreate, preference.slot());
        const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
            CHECKED(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof(value));
        };
        prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_.size()));
        // The other ways to split a sum would round its parts to the result's type, or add them by atomics.
        prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]);

        cublasLtMatmulHeuristicResult_t best{};
        int found = 0;
        const cublasStatus_t status =
            cublasLtMatmulAlgoGetHeuristic(device_.shared<Blas>().handle, operation_, a_, b_, result_,
                                           result_, preference, 1, &best, &found);
        if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
        algorithm_ = best.algo;
        is_refused_ = status != CUBLAS_STATUS_SUCCESS || found == 0 || best.state != CUBLAS_STATUS_SUCCESS;
        alignments_ = alignments;
    }

    void run_plain(const Addresses& at) {
        if (!plain_) plain_ = step_of(device_, plain_matmul(problem_));
        device_.fall_back(refusal(device_, "cuBLAS has no kernel for some matmuls", problem_.a.dtype),
                          [&] { plain_(at); });
    }

    Device& device_;
    Problem problem_;
    View workspace_;
    bool has_bias_;

    Alignments alignments_{};
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
    Layout a_;
    Layout b_;
    Layout result_;
    cublasLtMatmulAlgo_t algorithm_{};
    bool is_refused_ = false;
    Step plain_;
};

// ---- Fitting the operands to it ----

struct Sizes {
    int64_t m, k, n;
};

/// Tensor cores are at their best only where the extents along which fp16 or bf16 operands lie are multiples
/// of 16 bytes. A large matmul is worth padding for that, where transform/align_matmuls.h has not seen to it.
Sizes padded_sizes(const Problem& problem, DType operands) {
    constexpr int64_t worth_padding = 128;
    constexpr int64_t unit = 8;
    const Sizes sizes{rows_of(problem.a), columns_of(problem.a), columns_of(problem.b)};
    if (!is_fp16_or_bf16(operands) || std::min({sizes.m, sizes.k, sizes.n}) < worth_padding) return sizes;
    const bool lies_along_k = !lies_by_columns(problem.a) || lies_by_columns(problem.b);
    return {align_up(sizes.m, unit), align_up(sizes.k, lies_along_k ? unit : 1),
            align_up(sizes.n, lies_by_columns(problem.b) ? 1 : unit)};
}

/// The first rows and columns of a view, or room for more than it has.
View resized(View matrices, int64_t rows, int64_t columns) {
    matrices.shape.end()[-2] = rows;
    matrices.shape.back() = columns;
    return matrices;
}

View corner_like(const View& padded, const View& matrices) {
    return resized(padded, rows_of(matrices), columns_of(matrices));
}

bool suits(const View& matrices, DType dtype, int64_t rows, int64_t columns) {
    return matrices.dtype == dtype && rows_of(matrices) == rows && columns_of(matrices) == columns &&
           batch_stride(matrices);
}

View temporary_like(Recipe& recipe, const View& matrices, DType dtype, int64_t rows, int64_t columns) {
    AxisOrder order = row_major_order(matrices.rank());
    if (lies_by_columns(matrices)) std::swap(order.end()[-2], order.back());
    return recipe.temporary(dtype, resized(matrices, rows, columns).shape, order);
}

View fit_operand(Recipe& recipe, const View& operand, DType dtype, int64_t rows, int64_t columns) {
    if (suits(operand, dtype, rows, columns)) return operand;
    View distinct = operand;
    if (batch_stride(operand) == 0) std::fill(distinct.shape.begin(), distinct.shape.end() - 2, 1);
    const View copy = temporary_like(recipe, distinct, dtype, rows, columns);
    add_copy(recipe, distinct, corner_like(copy, operand));
    for (const int axis : {operand.rank() - 2, operand.rank() - 1}) {
        const int64_t extent = operand.shape[axis];
        if (extent < copy.shape[axis])
            add_zeros(recipe, sliced(copy, axis, extent, copy.shape[axis] - extent));
    }
    return broadcast(copy, resized(operand, rows, columns).shape);
}

/// What it adds to the result's padding does not matter.
View fit_addend(Recipe& recipe, const View& addend, const View& result) {
    const bool matches = addend.dtype == result.dtype && addend.shape == result.shape;
    if (is_bias(addend) && result.dtype != DType::F64) {
        if (matches && addend.offset * size_of(addend.dtype) % Recipe::alignment == 0) return addend;
        const View column = resized(addend, rows_of(addend), 1);
        const View copy = temporary_like(recipe, column, result.dtype, rows_of(result), 1);
        add_copy(recipe, column, corner_like(copy, column));
        return broadcast(copy, result.shape);
    }
    View moved = addend;
    moved.offset = result.offset;
    if (matches && same_layout(moved, result)) return addend;
    add_copy(recipe, addend, corner_like(result, addend));
    return result;
}

/// fp16 and bf16 multiply into their own type or into float32, and a whole addend is not to be rounded before
/// the sum is.
DType result_type(const Problem& problem, DType operands) {
    const bool keeps_addend =
        !problem.addend || problem.addend->dtype == operands || is_bias(*problem.addend);
    return problem.result.dtype == operands && keeps_addend ? operands : wide(operands);
}

void add_gemm(Recipe& recipe, Problem problem) {
    if (!lies_by_columns(problem.result)) {
        problem = {transposed(problem.b), transposed(problem.a), transposed(problem.result),
                   problem.addend ? std::optional(transposed(*problem.addend)) : std::nullopt};
    }
    const View wanted = problem.result;
    const DType operands = gemm_type(problem.a.dtype, problem.b.dtype);
    const DType sums = result_type(problem, operands);
    const auto [m, k, n] = padded_sizes(problem, operands);
    problem.a = fit_operand(recipe, problem.a, operands, m, k);
    problem.b = fit_operand(recipe, problem.b, operands, k, n);
    if (!suits(wanted, sums, m, n)) problem.result = temporary_like(recipe, wanted, sums, m, n);
    if (problem.addend) problem.addend = fit_addend(recipe, *problem.addend, problem.result);

    // Enough to split the sums eight ways.
    const int64_t bytes =
        std::clamp(8 * wanted.size() * size_of(wide(sums)), least_library_bytes, most_library_bytes);
    const auto gemm = std::make_shared<Gemm>(recipe.device(), problem, recipe.temporary(DType::U8, {bytes}));
    recipe.add([gemm](const Addresses& at) { gemm->run(at); });
    if (problem.result.buffer != wanted.buffer) add_copy(recipe, corner_like(problem.result, wanted), wanted);
}

}  // namespace

/// MatMul::skip is only a hint, which this provider ignores.
void plan(Recipe& recipe, const kernel::MatMul& matmul) {
    Problem problem{recipe.inputs()[0], recipe.inputs()[1], recipe.outputs()[0]};
    if (matmul.adds) {
        problem.addend = recipe.inputs()[2];
        recipe.allow_in_place(2, 0);
    }
    if (is_float(problem.result.dtype)) {
        add_gemm(recipe, problem);
    } else {
        recipe.add(step_of(recipe.device(), plain_matmul(problem)));
    }
}

}  // namespace ortrain::cuda
