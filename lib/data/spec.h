#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/sizes.h"

namespace ortrain {

/// What a model or its loss wants of each example, under one name.
struct FieldSpec {
    /// An extent that the data decides.
    static constexpr int64_t any = -1;

    std::string name;
    DType dtype = DType::F32;
    Extents shape;         ///< of one example
    int example_axis = 0;  ///< the axis of a batch that holds the examples
};

/// "[3, ?, ?]"
std::string format_wanted(const Extents& shape);

/// An axis of an example whose extent differs between examples, so that each batch pads it anew.
struct RaggedAxis {
    int axis;
    int length;  ///< which of the data set's ragged lengths it follows

    bool operator==(const RaggedAxis&) const = default;
};

/// One padded length for each of a data set's ragged lengths. Empty stands for the longest of each.
using Lengths = Extents;

/// The examples of one batch.
struct Selection {
    std::span<const int64_t> rows;
    Lengths lengths;

    /// A seed. What becomes of an example depends on it and the row alone. None for evaluation.
    std::optional<uint64_t> augmentation;

    /// The rows that augmentation may mix into an example, which are never those held out.
    std::span<const int64_t> peers;
};

}  // namespace ortrain
