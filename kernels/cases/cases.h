#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "program/kernel.h"

/// The table of kernels that every provider is tested with. Each view has a buffer of its own.
namespace ortrain::cases {

struct Case {
    Kernel kernel;  ///< its origin names the case

    /// What some inputs hold, repeated in row-major order. The others hold random integers from -3 to 3, so
    /// that sums and products are exact in any order, and one element left out is noticed.
    std::map<int, std::vector<double>> values;

    /// For a method that is not exact on those: the error allowed, as a share of the output's largest
    /// element.
    double tolerance = 0;

    /// The same for the CPU's bf16 GEMM engines, where they round a factor that the case does not hold
    /// exactly.
    double engine_tolerance = 0;

    /// In the place of both: how far each output may lie from the exact result, before it is rounded to its
    /// type (rounding.h).
    std::vector<double> bounds;

    /// Too large for the reference's loops, so a faster provider that is itself held to them stands in.
    bool is_large = false;
};

using Cases = std::vector<Case>;

inline View dense(const Extents& shape, DType dtype = DType::F32) {
    return dense_view(0, dtype, shape, row_major_order(static_cast<int>(shape.size())));
}

inline View ordered(const Extents& shape, const AxisOrder& order, DType dtype = DType::F32) {
    return dense_view(0, dtype, shape, order);
}

inline View image(const Extents& shape) {
    return ordered(shape, channels_last_order(static_cast<int>(shape.size())));
}

/// Each case with every operand in float16, and with every other one in bfloat16.
Cases in_halves(const Cases& cases);

Cases scalar_op_cases();
Cases map_layout_cases();
Cases random_map_cases();
Cases matmul_cases();
Cases attention_cases();
Cases conv_cases();
Cases pool_cases();
Cases indexing_cases();
Cases row_map_cases();
Cases flash_attention_cases();
Cases real_size_cases();

/// The three passes of a convolution with a square window.
Cases conv_passes(const Extents& x, int64_t out_channels, int64_t size, int64_t stride, int64_t pad,
                  int64_t groups = 1);

/// Both passes, on q [batch, heads, queries, width] and interleaved heads. The gradient lacks its inputs y
/// and log-sum-exp until a trial works them out.
Cases flash_passes(const FlashOptions& options, const Extents& q, int64_t shared_heads, int64_t keys);

/// Over rows of that shape and type, with a total of the columns.
Case layer_norm_gradient(const Extents& shape, DType dtype);

/// The loss and its gradient, over rows whose starts are `stride` apart.
Case cross_entropy(int64_t rows, int64_t classes, int64_t stride, DType dtype);

struct Family {
    std::string_view name;
    Cases (*make)();
    bool is_for_gpus = false;
};

inline constexpr std::array<Family, 11> families{{{"operations", scalar_op_cases},
                                                  {"layouts", map_layout_cases},
                                                  {"expressions", random_map_cases},
                                                  {"products", matmul_cases},
                                                  {"attention", attention_cases},
                                                  {"convolutions", conv_cases},
                                                  {"pools", pool_cases},
                                                  {"indexing", indexing_cases},
                                                  {"rows", row_map_cases, true},
                                                  {"flash-attention", flash_attention_cases, true},
                                                  {"real-sizes", real_size_cases, true}}};

}  // namespace ortrain::cases
