#pragma once

#include "data/dataset.h"
#include "losses/head.h"

namespace ortrain {

/// A model's answers for all the examples of some data.
struct Predictions {
    const Dataset& data;
    std::string preprocessing;
    std::span<const Head> answers;

    /// For each answer, by its target, in the data's order. Where the loss has classes these are
    /// probabilities.
    Arrays arrays;
};

/// With a quote before text that begins like a formula, which a spreadsheet would run.
std::string spreadsheet_text(const std::string& text);

/// A row for each example: its name, then each answer's class and probability, or its numbers. Predictions of
/// more than one axis an example are an Error.
std::string prediction_table(const Predictions& predictions);

}  // namespace ortrain
