#pragma once

#include "engine/census.h"

namespace ortrain::cli {

/// By kind of kernel, then the kernels whose Maps move the most, and each fallback.
std::string format_census(const Census& census);

}  // namespace ortrain::cli
