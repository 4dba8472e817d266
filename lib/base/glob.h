#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ortrain {

/// Whether the pattern covers the whole name. `*` stands for any text, `?` for one character, and everything
/// else for itself.
bool matches_glob(std::string_view pattern, std::string_view name);

/// Of ASCII letters alone, which makes it cheap enough for every cell of a table.
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// Up to three candidates that a mistyped name or pattern may have meant, the nearest first.
std::vector<std::string> near_names(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace ortrain
