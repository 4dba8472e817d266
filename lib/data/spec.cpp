#include "data/spec.h"

#include <fmt/ranges.h>

namespace ortrain {

std::string format_wanted(const Extents& shape) {
    std::vector<std::string> extents;
    for (const int64_t extent : shape)
        extents.push_back(extent == FieldSpec::any ? "?" : std::to_string(extent));
    return fmt::format("[{}]", fmt::join(extents, ", "));
}

}  // namespace ortrain
