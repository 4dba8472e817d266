#pragma once

#include "data/column.h"
#include "data/dataset.h"
#include "data/image_encoder.h"

namespace ortrain {

/// Images whose normalization can still be chosen after they have been read.
class ImageArray : public LazyArray {
public:
    /// The images behind a column: files, or an array of bytes that becomes floats. Null for any other.
    static std::shared_ptr<const ImageArray> behind(const Column& column, const Dataset& data);

    virtual const ImageLayout& layout() const = 0;

    /// About how many bytes pass through memory to make the largest example.
    virtual int64_t cost() const = 0;

    virtual std::shared_ptr<const ImageArray> with(const Normalization& normalization) const = 0;
};

/// An Error names the flag, where an input cannot take pixels so.
void check_normalization(const Normalization& normalization, const ColumnSpec& input, int64_t channels);

}  // namespace ortrain
