#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/recipe.h"

namespace ortrain::cuda {

/// A statement for each instruction i, which defines `t<i>` in the wide form of its type. `inputs` has the
/// code of each input's element, and a Total is taken from `total<i>`.
std::vector<std::string> expression_code(const Expression& expression,
                                         const std::vector<std::string>& inputs);

/// With the views of the inputs as `in<i>`, and after them those of the outputs as `out<i>`.
Launch map_launch(const kernel::Map& map, const std::vector<View>& views, const Grid& grid, std::string body);

/// With each element counted once.
inline int64_t bytes_of(const View& view) { return distinct_elements(view) * size_of(view.dtype); }

/// An exact literal, of a float32 or a float64.
std::string real_code(DType dtype, double value);

/// As device/scalar.cuh has it.
std::string_view combine_name(Combine combine);

}  // namespace ortrain::cuda
