#include "options/fingerprint.h"

#include <fmt/ranges.h>

#include "base/wording.h"

namespace ortrain {

std::string differences(const Fingerprint& here, const Fingerprint& there, std::string_view here_name,
                        std::string_view there_name) {
    Names found;
    for (const auto& [key, value] : here) {
        if (const auto other = there.find(key); other != there.end() && other->second != value)
            found.push_back(
                fmt::format("{} is {} {}, but {} {}", key, value, here_name, other->second, there_name));
    }
    return fmt::format("{}", fmt::join(found, "; "));
}

}  // namespace ortrain
