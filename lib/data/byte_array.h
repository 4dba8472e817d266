#pragma once

#include "base/tensor.h"
#include "data/lazy_array.h"

namespace ortrain {

/// What each byte of an example stands for.
struct Levels {
    Tensor values;    ///< [channels, 256]
    int64_t run = 1;  ///< neighbouring elements of one channel, before the next has its turn
};

/// An array that may be bytes at its source, which a table then widens.
class ByteArray : public LazyArray {
public:
    /// The same examples as uint8. Null where they have more than 256 levels.
    virtual std::shared_ptr<const LazyArray> bytes() const = 0;
    virtual Levels levels() const = 0;
};

}  // namespace ortrain
