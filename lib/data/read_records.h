#pragma once

#include "base/files.h"
#include "data/reading.h"

namespace ortrain {

/// Opens a file of text as the source that it is, and lays its records out as the task or the model asks.
void read_records(const std::filesystem::path& path, const MappedFile& file, Reading& reading);

/// In any letter case, and before a .gz too.
bool has_extension(std::filesystem::path path, std::initializer_list<std::string_view> extensions);

}  // namespace ortrain
