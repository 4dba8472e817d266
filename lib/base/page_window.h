#pragma once

#include <cstdint>
#include <string_view>

namespace ortrain {

/// Lets one pass over a mapped file hold only a window of it in memory. Text that lies elsewhere is left
/// alone.
class PageWindow {
public:
    static constexpr int64_t step_bytes = 4 << 20;

    /// With what the kernel maps round a page that is read.
    static constexpr int64_t most_bytes = 3 * step_bytes;

    explicit PageWindow(std::string_view text) : held_(text) {}

    /// Says which end of the text the pass has yet to read. What lies before that stays readable.
    void move_to(std::string_view rest) {
        if (held_.size() - rest.size() >= step_bytes) evict_before(rest);
    }

private:
    void evict_before(std::string_view rest);

    std::string_view held_;  ///< the end of the text that may be in memory
};

/// As text.find(), through such a window.
size_t find_through_window(std::string_view text, char letter);

}  // namespace ortrain
