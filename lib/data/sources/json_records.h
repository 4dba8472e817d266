#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Whether it starts as a JSON object does, or an array of them.
bool is_json_records(std::string_view text);

/// JSON Lines, or one array of objects. The text must outlive the records.
std::unique_ptr<Records> open_json_records(std::string_view text, Reading& reading);

}  // namespace ortrain
