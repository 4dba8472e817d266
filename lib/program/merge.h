#pragma once

#include <functional>
#include <optional>

#include "program/kernel.h"

namespace ortrain {

inline bool is_map(const Kernel& kernel) { return std::holds_alternative<kernel::Map>(kernel.kind); }

/// One Map that does what two do in turn, where that is possible: they walk some buffer element for element,
/// the second needs no reduction of the first, and the result is not too large to keep in registers.
/// Its outputs are the first's, then the second's.
std::optional<Kernel> merge_maps(const Kernel& first, const Kernel& second);

/// The same for two Maps that have one shape already, however large the result.
std::optional<Kernel> merge_aligned_maps(const Kernel& first, const Kernel& second);

/// Removes the chosen outputs of a Map, and the instructions and inputs that only they needed.
void drop_outputs(Kernel& map, const std::function<bool(const View&)>& chosen);

}  // namespace ortrain
