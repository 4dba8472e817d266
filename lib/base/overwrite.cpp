#include "base/overwrite.h"

#include "base/error.h"

namespace ortrain {

void refuse_overwrite(std::string_view flag, const std::filesystem::path& output,
                      const std::vector<std::filesystem::path>& others) {
    for (const std::filesystem::path& other : others) {
        std::error_code absent;
        const auto resolved = [&](const std::filesystem::path& path) {
            return weakly_canonical(absolute(path), absent);
        };
        if (output.empty() || other.empty()) continue;
        if (resolved(output) != resolved(other) && !equivalent(output, other, absent)) continue;
        throw bad_input("{} would overwrite {}; name another file", flag, other.string());
    }
}

}  // namespace ortrain
