#pragma once

#include "data/reading.h"

/// Images and sounds: in the folders of their classes, or listed in a table.
namespace ortrain {

/// The metadata.csv, .jsonl or .parquet that lists the files, where the path is one or has one. Else empty.
std::filesystem::path find_metadata(const std::filesystem::path& path, const Reading& reading);

/// Prepares for reading such a table. The files under its `file_name` become the model's input, and its other
/// columns the labels, or whatever the task makes of them.
void expect_listed_files(const std::filesystem::path& table, Reading& reading);

/// Whether it is a sound, or a folder that has sounds for the model.
bool holds_sounds(const std::filesystem::path& path, const Reading& reading);

/// One image or sound, or all in a folder, where no table lists them.
void read_unlisted_files(const std::filesystem::path& path, Reading& reading);

}  // namespace ortrain
