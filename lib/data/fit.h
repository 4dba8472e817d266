#pragma once

#include <span>
#include <vector>

#include "data/column.h"
#include "data/dataset.h"

namespace ortrain {

/// A column for each of a model's inputs, in their order. Arrays are found by name, except that a lone
/// input takes the lone array that is not the labels, whatever the two are called.
std::vector<Column> fit_inputs(const Dataset& data, std::span<const ColumnSpec> inputs);

/// Whether the array of that name is "labels", or can stand in for it because there is none.
bool may_be_labels(const std::string& name, const Arrays& arrays);

/// The column for a loss's labels, whose shape is known only once the `inputs` have bound the model's.
/// Labels named "labels" may also be stored as y, label, target or targets.
Column fit_labels(const Dataset& data, const ColumnSpec& labels, std::span<const Column> inputs);

}  // namespace ortrain
