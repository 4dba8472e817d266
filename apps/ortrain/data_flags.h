#pragma once

#include "data/options.h"
#include "flags/command.h"

namespace ortrain::cli {

/// The flags that say how to read pictures, tables and text.
void add_format_flags(Command& command, DataOptions& options);

Flag augment_flag(Augmentation& target);
Flag encoding_flag(std::string& target);

}  // namespace ortrain::cli
