#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// The files of Parquet that a path names: itself, or the shards of one split in a data set's folder, such as
/// data/train-00000-of-00002.parquet. None for any other data.
std::vector<std::filesystem::path> parquet_files(const std::filesystem::path& path, DataUse use);

/// The rows of those files, in order. Each counts as a line.
std::unique_ptr<Records> open_parquet(std::span<const std::filesystem::path> files, Reading& reading);

}  // namespace ortrain
