#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/wording.h"
#include "data/numbers.h"
#include "options/option.h"

namespace ortrain {

struct FeatureOptions {
    Names feature_columns;
    Names ignored_columns;
    Names category_columns;     ///< one-hot, even if they hold numbers
    bool raw_features = false;  ///< not standardised

    Names given_flags() const;
};

void declare(OptionSet& set, FeatureOptions& options);

/// How one column of a table becomes a part of the model's input.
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
    Names categories;
    std::optional<DecimalMark> decimal_mark;

    int64_t width() const { return encoding == Encoding::OneHot ? std::ssize(categories) : 1; }

    static Feature from_json(const nlohmann::json& json);
    nlohmann::json to_json(int version) const;
};

using Features = std::vector<Feature>;

}  // namespace ortrain
