#pragma once

#include "kernels/cuda/recipe.h"

/// Each kind of kernel adds its steps to a Recipe.
namespace ortrain::cuda {

void plan(Recipe& recipe, const kernel::Map& map);
void plan(Recipe& recipe, const kernel::MatMul& matmul);
void plan(Recipe& recipe, const kernel::Attention& attention);
void plan(Recipe& recipe, const kernel::FlashAttention& attention);
void plan(Recipe& recipe, const kernel::Conv& conv);
void plan(Recipe& recipe, const kernel::Pool& pool);
void plan(Recipe& recipe, const kernel::Gather& gather);
void plan(Recipe& recipe, const kernel::Scatter& scatter);
void plan(Recipe& recipe, const kernel::Cumulate& cumulate);
void plan(Recipe& recipe, const kernel::TopK& top);
void plan(Recipe& recipe, const kernel::Random& random);
inline void plan(Recipe&, const kernel::Loop&) { bug("a provider was given a loop"); }
inline void plan(Recipe&, const kernel::Collective&) { bug("a provider was given a collective"); }

/// Between views of one shape, in any layouts and types. It does nothing where they are the same elements.
Step copy_step(Device& device, const View& from, const View& to);

inline void add_copy(Recipe& recipe, const View& from, const View& to) {
    recipe.add(copy_step(recipe.device(), from, to));
}

void add_zeros(Recipe& recipe, const View& to);

/// Combines each of the partial totals into the total of the same place, along the axes that it lacks or has
/// only one element on.
void add_join(Recipe& recipe, const std::vector<Combine>& combines, const std::vector<View>& partials,
              const std::vector<View>& totals);

/// A Map that has_row_totals().
void add_row_map(Recipe& recipe, const kernel::Map& map);

/// FlashAttention on the Recipe's operands, by ortrain's own kernels.
void add_own_attention(Recipe& recipe, const kernel::FlashAttention& attention);

/// A convolution of the Recipe's operands that needs no library and no workspace, and is slow.
Launch plain_convolution(const Recipe& recipe, const kernel::Conv& conv);

/// For a problem that a library has turned down, which only bfloat16 on an old GPU explains.
inline Fallback refusal(const Device& device, std::string_view what, DType dtype) {
    const bool lacks_type = dtype == DType::BF16 && device.architecture() < 80;
    return {fmt::format("{} of {} on this GPU, so a far slower one runs them{}", what, dtype,
                        lacks_type ? "; before sm_80, use --precision fp16" : ""),
            !lacks_type};
}

/// The type that the libraries multiply A and B in.
constexpr DType gemm_type(DType a, DType b) {
    if (is_fp16_or_bf16(a) && is_fp16_or_bf16(b)) return a == b ? a : DType::F32;
    return is_fp16_or_bf16(b) ? b : a;
}

}  // namespace ortrain::cuda
