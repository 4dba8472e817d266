#pragma once

#include <cstdint>

namespace ortrain {

/// Keeps float16 gradients as large as they can be without overflowing, by PyTorch's rule.
struct LossScale {
    double value = 65536;
    int64_t good_steps = 0;  ///< since the last overflow

    void update(bool overflowed) {
        constexpr int64_t steps_before_growth = 2000;
        good_steps = overflowed ? 0 : good_steps + 1;
        if (overflowed) {
            value /= 2;
        } else if (good_steps % steps_before_growth == 0) {
            value *= 2;
        }
    }
};

}  // namespace ortrain
