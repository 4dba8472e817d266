#pragma once

#include "data/byte_array.h"
#include "data/field.h"

namespace ortrain {

/// A field in the form in which it is cheapest to move. Its bytes, looked up in the levels, have the very
/// bits that the field itself gathers.
struct ByteField {
    /// Nothing unless the field is bytes at its source, and wider for the model.
    static std::optional<ByteField> of(const Field& field);

    Field bytes;
    Levels levels;
};

}  // namespace ortrain
