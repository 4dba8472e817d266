#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/wording.h"
#include "data/dates.h"
#include "data/numbers.h"
#include "options/option.h"

namespace ortrain {

struct FeatureOptions {
    Names feature_columns;
    Names ignored_columns;
    Names category_columns;     ///< one-hot, even if they hold numbers
    bool raw_features = false;  ///< not standardised
    std::optional<DateOrder> date_order;

    Names given_flags() const;
};

void declare(OptionSet& set, FeatureOptions& options);

/// How one column of a table becomes a part of the model's input.
struct Feature {
    enum class Encoding {
        Number,  ///< (value - mean) / deviation
        OneHot,  ///< an entry for each category
        Binary,  ///< one entry: the position of the value among two categories
        Date,    ///< a Number of days since 1970
    };

    std::string column;
    Encoding encoding = Encoding::Number;
    double mean = 0;
    double deviation = 1;
    Names categories;
    std::optional<DecimalMark> decimal_mark;
    std::optional<DateOrder> date_order;
    std::optional<double> fill;  ///< for a missing amount, which without it is an Error
    bool flagged = false;        ///< whether an entry after all the features says that it was missing

    bool is_amount() const { return encoding == Encoding::Number || encoding == Encoding::Date; }
    bool is_scaled() const { return mean != 0 || deviation != 1; }

    /// Without its flag.
    int64_t width() const { return encoding == Encoding::OneHot ? std::ssize(categories) : 1; }

    static Feature from_json(const nlohmann::json& json);
    nlohmann::json to_json(int version) const;
};

using Features = std::vector<Feature>;

}  // namespace ortrain
