#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/image_options.h"
#include "data/model_files.h"
#include "data/spec.h"

namespace ortrain {

enum class DecimalMark { Point, Comma };

/// How to make examples of a user's files. Whatever is left unset comes from `preprocessing`, or is guessed.
struct DataOptions : ImageOptions {
    std::vector<std::string> label_columns;  ///< several only where the labels are numbers
    std::vector<std::string> classes;        ///< in the order of the model's outputs
    std::string encoding;                    ///< of text files; empty for Unicode

    std::vector<std::string> feature_columns;
    std::vector<std::string> ignored_columns;
    std::vector<std::string> category_columns;  ///< one-hot, even if they hold numbers
    std::optional<DecimalMark> decimal_mark;
    bool raw_features = false;  ///< not standardised

    std::vector<std::string> text_columns;  ///< two for a pair
    std::string prompt_column;
    std::string response_column;
    std::filesystem::path tokenizer;
    std::string end_token;
    std::optional<int64_t> max_length;

    /// What reading the training data settled, as Dataset::preprocessing() gave it. Empty at first.
    std::string preprocessing;

    int threads = 0;  ///< for reading; 0 is every core that the process may use
};

/// The names that a model has for its outputs.
struct ClassNames {
    std::vector<std::string> names;
    std::string source;  ///< what messages call the place that has them
};

/// What a model and its loss ask of the data.
struct DataNeeds {
    /// Binary labels lie from 0 to 1, one for each output.
    enum class Labels { Classes, Numbers, Binary, NextTokens, None };

    std::vector<ColumnSpec> inputs;
    Labels labels = Labels::Classes;
    bool loss_is_open = false;       ///< no flag or record names it, so the labels may call for another
    std::optional<int64_t> classes;  ///< that the model has, if known; 1 for a lone score
    ClassNames class_names;

    /// The most tokens that the model takes, if that is fewer than `enough`, and else zero. It is slow.
    std::function<int64_t(int64_t enough)> token_limit = [](int64_t) { return int64_t{0}; };

    /// Where the model has several heads, the names of the arrays whose labels are Binary.
    std::vector<std::string> binary_arrays;
    ModelFiles files;
};

/// Which part to take from a folder that holds both, and whether statistics may be learnt from the data.
enum class DataUse { Training, HeldOut };

}  // namespace ortrain
