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

    explicit PageWindow(std::string_view text) : behind_(text.data()) {}

    /// Says where the pass has got to. What lies before that stays readable.
    void move_to(const char* place) {
        if (place - behind_ >= step_bytes) evict_up_to(place);
    }

private:
    void evict_up_to(const char* place);

    const char* behind_;
};

/// As text.find(), through such a window.
size_t find_through_window(std::string_view text, char letter);

}  // namespace ortrain
