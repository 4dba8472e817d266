#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The elements that masks select, as NonZero and Compress give them.
///
/// During an import their number is a symbol, so no decomposition needs to know of them. Afterwards each such
/// axis is padded to its upper bound, a size that is read as a number becomes the count, and whatever works
/// along the axis leaves the padding out. An operator for which there is no such rule is refused.
class Selections {
public:
    /// The rising indices at which a vector of bools is true.
    Value add(Value mask);

    /// The same values without any such symbol. Their own shapes must have none.
    Values padded(Inputs values) const;

private:
    struct Selection {
        std::string symbol;  ///< one more than the count, since no symbol is zero
        Value mask;
        Value indices;  ///< a placeholder
    };
    class Padder;

    std::vector<Selection> selections_;
};

}  // namespace ortrain
