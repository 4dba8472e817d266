#include "base/wording.h"

#include <fmt/ranges.h>

#include "base/glob.h"

namespace ortrain {

std::string counted(int64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string with_commas(int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string quoted_list(const Names& names) {
    constexpr size_t most = 5;
    if (names.size() <= most) return fmt::format("'{}'", fmt::join(names, "', '"));
    return fmt::format("'{}' and {} more", fmt::join(names.begin(), names.begin() + most, "', '"),
                       names.size() - most);
}

std::string suggestion(std::string_view name, const Names& candidates) {
    if (candidates.empty()) return "the model has none";
    const Names near = near_names(name, candidates);
    if (near.empty()) return "the model has " + quoted_list(candidates);
    return fmt::format("did you mean '{}'?", fmt::join(near, "' or '"));
}

}  // namespace ortrain
