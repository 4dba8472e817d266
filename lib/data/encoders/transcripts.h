#pragma once

#include "data/reading.h"
#include "data/records.h"

namespace ortrain {

/// Visits each row's transcript, which may be empty. Its column is as --text-column or --label-column says,
/// as in training, or has a usual name. An Error of the visitor gets the row's line.
void scan_transcripts(const Records& records, Reading& reading,
                      const std::function<void(const Records::Row&, std::string_view)>& visit);

}  // namespace ortrain
