#pragma once

#include "data/reading.h"
#include "data/records.h"
#include "data/sources/csv_layout.h"

namespace ortrain {

/// CSV or TSV. The text must outlive the records.
std::unique_ptr<Records> open_csv(std::string_view text, const ExpectedColumns& expected, Reading& reading);

}  // namespace ortrain
