#pragma once

#include "data/byte_array.h"
#include "data/dataset.h"
#include "data/encoders/image_encoder.h"
#include "data/field.h"

namespace ortrain {

/// Images whose normalization can still be chosen after they have been read.
class ImageArray : public ByteArray {
public:
    /// The images behind a field: files, or an array of bytes that becomes floats. Null for any other.
    static std::shared_ptr<const ImageArray> behind(const Field& field, const Dataset& data);

    virtual const ImageLayout& layout() const = 0;

    /// About how many bytes pass through memory to make the largest example.
    virtual int64_t cost() const = 0;

    virtual std::shared_ptr<const ImageArray> with(const Normalization& normalization) const = 0;
};

/// An Error names the flag, where an input cannot take pixels so.
void check_normalization(const Normalization& normalization, const FieldSpec& input, int64_t channels);

}  // namespace ortrain
