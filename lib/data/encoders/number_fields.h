#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Adds a float32 field with one number for each example, read in the file's decimal convention. A cell that
/// holds no number is an Error with its line.
void encode_numbers(const Records& records, size_t column, const std::string& name, Reading& reading);

/// The columns that give DataNeeds::extra, among records with no lists.
Records::Columns extra_columns(const Records& flat, const Reading& reading);

/// Adds a field for each of DataNeeds::extra that the records have, once they have been made examples.
void encode_extra_fields(const Records& flat, Reading& reading);

}  // namespace ortrain
