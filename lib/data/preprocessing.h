#pragma once

#include "base/error.h"
#include "data/options.h"

namespace ortrain {

/// What reading the training data settled. A trained model carries it, as docs/data.md describes.
struct Preprocessing {
    /// One column of a table.
    struct Feature {
        enum class Encoding {
            Number,  ///< (value - mean) / deviation
            OneHot,  ///< an entry for each category
            Binary,  ///< one entry: the position of the value among two categories
        };

        std::string column;
        Encoding encoding = Encoding::Number;
        double mean = 0;
        double deviation = 1;
        std::vector<std::string> categories;
        std::optional<DecimalMark> decimal_mark;

        int64_t width() const { return encoding == Encoding::OneHot ? std::ssize(categories) : 1; }
    };

    struct Text {
        std::string tokenizer;  ///< the contents of its file
        int64_t max_length = 0;
        std::vector<std::string> columns;
        std::string prompt_column;
        std::string response_column;
        std::string chat_template;  ///< for the model's users: the tokenizer decides it
        std::optional<int32_t> end_id;
        std::optional<int32_t> padding_id;
    };

    std::vector<std::string> label_columns;
    std::vector<std::string> classes;
    std::optional<ImageTransform> image;
    std::vector<Feature> features;
    std::optional<Text> text;

    std::optional<DecimalMark> label_decimal_mark;
    std::vector<std::string> ignored_columns;
    bool numbered_columns = false;  ///< whether the table had no header

    /// Nothing is settled where the text is empty. A damaged one is an Error, and a later version
    /// Unsupported.
    static Preprocessing parse(std::string_view text);
    std::string to_json() const;

    /// The part that a checkpoint holds its data to: version 1's fields, as that wrote them. The later ones
    /// show in the examples themselves.
    std::string fingerprinted() const;
};

/// For a record that breaks its own rules.
Error damaged_record(std::string_view reason);

}  // namespace ortrain
