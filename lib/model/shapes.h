#pragma once

#include "data/spec.h"
#include "model/model_setup.h"

namespace ortrain {

constexpr int64_t default_token_length = 128;

struct BatchSize {
    int64_t examples = default_batch_size;
    bool fixed = false;    ///< by the model, which then takes no other
    bool widened = false;  ///< from the 1 that the model fixes
    int64_t parts = 1;     ///< of which each goes through the model alone

    int64_t largest_part() const { return divide_up(examples, parts); }
};

/// Checks that each name in `sizes` is the model's, and that each shape fits what the model declares.
void check_sizes(const ModelSetup& setup, const Sizes& sizes);

/// From the flags, else the task's defaults, else the model's own if that is over 1, else `usual`. Flags that
/// disagree are an Error.
BatchSize choose_batch_size(const ModelSetup& setup, const Sizes& flags, int64_t usual = default_batch_size);

/// One example of each needed input, with the extents that the model and the flags leave open to the data.
std::vector<FieldSpec> open_examples(const ModelSetup& setup, const Sizes& flags);

/// The same without data: open extents take their defaults, and one that has none is an Error.
std::vector<FieldSpec> default_examples(const ModelSetup& setup, const Sizes& flags, int64_t batch_size,
                                        const Log& log);

/// The most tokens that the model takes, if that is fewer than `enough`, and else zero.
int64_t token_limit(const ModelSetup& setup, const Sizes& flags, int64_t enough);

/// The inputs' shapes for that many examples.
InputShapes batched(std::span<const FieldSpec> examples, int64_t batch_size);

/// The declared shapes of all inputs, with one symbol for the batch where the exporter gave each its own.
InputShapes with_one_batch_symbol(const OnnxGraph& graph);

}  // namespace ortrain
