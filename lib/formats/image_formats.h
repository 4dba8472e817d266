#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

/// Telling images from other files, in the formats that ortrain cannot decode too.
namespace ortrain {

/// The name of the format that a file starts as, such as "JPEG", "PNG" or "WebP".
std::optional<std::string_view> image_format_of(std::string_view contents);

bool has_image_extension(const std::filesystem::path& path);

}  // namespace ortrain
