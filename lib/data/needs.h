#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/model_files.h"
#include "data/spec.h"

namespace ortrain {

class Records;
struct Reading;

/// The names that a model has for its outputs.
struct ClassNames {
    std::vector<std::string> names;
    std::string source;  ///< what messages call the place that has them
};

/// What a model and its loss ask of the data.
struct DataNeeds {
    /// Binary labels lie from 0 to 1, one for each output.
    enum class Labels { Classes, Numbers, Binary, NextTokens, None };

    std::vector<FieldSpec> inputs;
    Labels labels = Labels::Classes;
    bool labels_are_optional = false;  ///< data that has none is then read as with Labels::None
    bool loss_is_open = false;         ///< no flag or record names it, so the labels may call for another
    std::optional<int64_t> classes;    ///< that the model has, if known; 1 for a lone score
    ClassNames class_names;

    /// The most tokens that the model takes, if that is fewer than `enough`, and else zero. It is slow.
    std::function<int64_t(int64_t enough)> token_limit = [](int64_t) { return int64_t{0}; };

    /// Where the model has several heads, the names of the arrays whose labels are Binary.
    std::vector<std::string> binary_arrays;
    ModelFiles files;

    /// Fields that the loss reads by name, beside the inputs and "labels". A table's column of that name
    /// gives one, unscaled, and is then no feature or text. One that the data lacks is left for binding to
    /// name.
    std::vector<FieldSpec> extra;

    /// The inputs whose arrays have their examples on another axis than 0. With -1, all arrays are one
    /// example.
    std::map<std::string, int> example_axes;
    std::map<std::string, double> set_inputs;  ///< which take no data, and what they are filled with

    bool takes_words = false;  ///< so that a file with a word on each line is CoNLL

    /// Whether the examples are sounds or images with a transcript each. They are made the model's input
    /// before `encode` sees the records that list them.
    bool transcribes = false;

    /// A task's own layout of records, in place of the built-in ones. It calls encoders on their columns.
    std::function<void(const Records&, Reading&)> encode;

    /// Likewise for files that are no records, such as images with their masks.
    std::function<void(const std::filesystem::path&, Reading&)> read;

    bool labels_are_pixels = false;  ///< which are scaled as the input's are
};

/// Which part to take from a folder that holds both, and whether statistics may be learnt from the data.
enum class DataUse { Training, HeldOut };

}  // namespace ortrain
