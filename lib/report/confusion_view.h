#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ortrain::html {

/// Markup for a square matrix of counts, with a row for each true class. A few classes get every count. Many
/// get a map, with the commonest mistakes and the weakest classes. A class that has no name goes by its
/// number.
std::string confusion_view(std::span<const int64_t> counts, std::span<const std::string> names);

extern const std::string_view confusion_style;

}  // namespace ortrain::html
