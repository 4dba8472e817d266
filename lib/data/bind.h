#pragma once

#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/field.h"

namespace ortrain {

/// A field for each of a model's inputs, in their order. Arrays are found by name, except that a lone
/// input takes the lone array that is not the labels, whatever the two are called.
std::vector<Field> bind_inputs(const Dataset& data, std::span<const FieldSpec> inputs);

/// Whether the array of that name is "labels", or can stand in for it because there is none.
bool may_be_labels(const std::string& name, const Arrays& arrays);

/// Whether any array has a name for labels.
bool has_labels(const Dataset& data);

/// The field for a loss's labels, whose shape is known only once the `inputs` have bound the model's.
/// Labels named "labels" may also be stored as y, label, target or targets.
Field bind_labels(const Dataset& data, const FieldSpec& labels, std::span<const Field> inputs);

}  // namespace ortrain
