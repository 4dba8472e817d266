#pragma once

#include <map>
#include <memory>
#include <vector>

#include "data/spec.h"

namespace ortrain {

/// An array whose examples are made as they are gathered: decoded from files, or spread from a compact form.
class LazyArray {
public:
    virtual ~LazyArray() = default;

    virtual int64_t examples() const = 0;

    /// Of one example, or of the longest.
    virtual Extents shape() const = 0;
    virtual std::vector<RaggedAxis> ragged_axes() const { return {}; }

    /// Writes one example, of any numeric type, padded to the selection's lengths. Threads may call it at
    /// once.
    virtual void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const = 0;

    /// Whether the selection's seed changes an example, even where no flag asks for augmentation.
    virtual bool is_random() const { return false; }

    /// For indices: an Error unless all are below `count`, which is how many of `what` the model has.
    virtual void check_range(int64_t /*count*/, std::string_view /*what*/) const {}
};

using LazyArrays = std::map<std::string, std::shared_ptr<const LazyArray>>;

}  // namespace ortrain
