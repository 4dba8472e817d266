#pragma once

#include <filesystem>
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

    std::vector<std::string> feature_columns;
    std::vector<std::string> ignored_columns;
    std::vector<std::string> category_columns;  ///< one-hot, even if they hold numbers
    std::optional<DecimalMark> decimal_mark;
    bool raw_features = false;  ///< not standardised

    std::vector<std::string> text_columns;  ///< two for a pair
    std::string prompt_column;
    std::string response_column;
    std::filesystem::path tokenizer;
    std::optional<int64_t> max_length;

    /// What reading the training data settled, as Dataset::preprocessing() gave it. Empty at first.
    std::string preprocessing;

    int threads = 0;  ///< for reading; 0 is every core that the process may use
};

/// What a model and its loss ask of the data.
struct DataNeeds {
    enum class Labels { Classes, Numbers, NextTokens, None };

    std::vector<ColumnSpec> inputs;
    Labels labels = Labels::Classes;
    std::optional<int64_t> classes;  ///< that the model has, if known
    int64_t longest = 0;             ///< the most tokens that the model takes, or 0 if unknown
    ModelFiles files;
};

/// Which part to take from a folder that holds both, and whether statistics may be learnt from the data.
enum class DataUse { Training, HeldOut };

/// Whether there is a tokenizer, so that DataNeeds::longest matters.
bool holds_text(const DataOptions& options);

}  // namespace ortrain
