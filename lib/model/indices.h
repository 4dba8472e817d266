#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

/// An index outside its table has no right answer, so indices are checked before the first step.
namespace ortrain {

/// What the elements of an integer input select from.
struct IndexRange {
    int64_t count = 0;
    bool classes =
        false;  ///< of a cross-entropy, where ignored_label is allowed too; otherwise rows of a table
};

using IndexRanges = std::map<std::string, IndexRange>;

/// The op::Input that `indices` are a rearrangement of, or no value.
Value input_behind(Value indices);

/// For each input behind the values that is used, whole and unchanged, as indices. The shapes are concrete.
IndexRanges index_ranges(Inputs results);

/// Indices that depend on no data, as positions do, are an Error if they run past their table.
void check_positions(Inputs results);

}  // namespace ortrain
