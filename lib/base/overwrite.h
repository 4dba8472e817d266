#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace ortrain {

/// An output that is the same file as one of the others is an Error.
void refuse_overwrite(std::string_view flag, const std::filesystem::path& output,
                      const std::vector<std::filesystem::path>& others);

}  // namespace ortrain
