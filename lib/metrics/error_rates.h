#pragma once

#include <array>

#include "metrics/evaluation.h"

namespace ortrain {

/// The edits that take transcripts to the right ones, by words and by characters, over the length of those.
struct ErrorCounts {
    /// Words are parted by spaces, and a run of spaces is one character.
    void add(std::string_view right, std::string_view given, double times = 1);

    void report(Evaluation& evaluation) const;

    std::array<double, 4> sums{};  ///< the edits and the length, for words and then for characters
};

}  // namespace ortrain
