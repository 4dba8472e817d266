#pragma once

#include <cstdint>

/// A template comes with a model, from anyone. docs/limits.md states these.
namespace ortrain::jinja {

constexpr int64_t longest_source = 1 << 20;
constexpr int64_t longest_name = 256;

/// Of expressions and of tags within each other, and of lists and dicts.
constexpr int deepest_nesting = 100;

/// Of all that is being evaluated at once, through every macro that is called.
constexpr int deepest_evaluation = 500;

/// Of the output, and of any value, in bytes.
constexpr int64_t heaviest_value = 1 << 24;

/// Of one rendering. An operation on a large value counts for many.
constexpr int64_t most_steps = 1 << 24;

}  // namespace ortrain::jinja
