#pragma once

#include "base/files.h"
#include "data/reading.h"

namespace ortrain {

/// Opens a file of text as the source that it is, and lays its records out as the task or the model asks.
void read_records(const std::filesystem::path& path, const MappedFile& file, Reading& reading);

/// The same for the shards of a table in Parquet.
void read_parquet(std::span<const std::filesystem::path> files, Reading& reading);

/// In any letter case, and before a .gz too.
bool has_extension(std::filesystem::path path, std::initializer_list<std::string_view> extensions);

/// The columns of a table, before it is known how to read it. None for any other data, and for a file that
/// cannot be read: reading it will say why.
Names peek_columns(const std::filesystem::path& path, const DataOptions& options);

}  // namespace ortrain
