#pragma once

#include "data/preprocessing.h"
#include "inputs/evidence/input_stem.h"

/// Whether a model wants a table's numbers as they are, rather than standardised.
namespace ortrain {

/// Whether its stem is made for these raw examples.
bool scales_its_columns(const Stem& stem, const Task& task, const Examples& raw, int threads);

/// Whether it already predicts the labels from the raw numbers, and standardising would spoil that.
bool fits_raw_columns(const Task& task, const Examples& standardised, std::span<const Feature> features,
                      int threads);

}  // namespace ortrain
