#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/spec.h"

namespace ortrain {

/// For each of a data set's ragged lengths, that of every example.
using ExampleLengths = std::span<const std::vector<int32_t>>;

/// The lengths to pad batches of these rows to: the few that leave the least padding. Each bucket is at least
/// as long in every length as the one before, and the last holds every row. No ragged lengths give no
/// buckets.
std::vector<Lengths> length_buckets(ExampleLengths lengths, std::span<const int64_t> rows);

/// The last of them, and going back each that is at most half as long as the one after it.
std::vector<Lengths> coarse_buckets(std::span<const Lengths> buckets);

bool fits_bucket(ExampleLengths lengths, int64_t row, const Lengths& bucket);

}  // namespace ortrain
