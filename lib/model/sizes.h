#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/sizes.h"
#include "options/option.h"

namespace ortrain {

constexpr int64_t default_batch_size = 32;

/// Sizes for the dimensions that a model leaves open.
struct Sizes {
    std::optional<int64_t> batch_size;
    std::map<std::string, int64_t> dims;    ///< by the dimension's name
    std::map<std::string, Extents> shapes;  ///< by the input's name
    int64_t parts = 1;                      ///< into which ranks and accumulation divide the batch
};

/// With a place for that, --batch-size takes "max" too.
void declare(OptionSet& options, Sizes& sizes, int64_t usual_batch_size = default_batch_size,
             bool* largest_batch = nullptr);

}  // namespace ortrain
