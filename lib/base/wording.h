#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ortrain {

using Names = std::vector<std::string>;

/// "1 step", "12,000 steps"
std::string counted(int64_t count, std::string_view noun);

/// "12,000"
std::string with_commas(int64_t number);

/// "'a', 'b', 'c', 'd', 'e' and 12 more"
std::string quoted_list(const Names& names);

/// "did you mean 'a' or 'b'?" where some candidates are near the name, and otherwise what there is to choose.
std::string suggestion(std::string_view name, const Names& candidates);

}  // namespace ortrain
