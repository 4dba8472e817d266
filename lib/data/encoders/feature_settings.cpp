#include "data/encoders/feature_settings.h"

#include <algorithm>
#include <array>

#include "data/settings.h"

namespace ortrain {
namespace {

constexpr std::array<std::string_view, 4> encoding_names{"number", "one-hot", "binary", "date"};

}  // namespace

Names FeatureOptions::given_flags() const {
    return those_given({{"--feature-column", !feature_columns.empty()},
                        {"--ignore-column", !ignored_columns.empty()},
                        {"--category-column", !category_columns.empty()},
                        {"--date-order", date_order.has_value()}});
}

// clang-format off
void declare(OptionSet& set, FeatureOptions& options) {
    set.add("Tables", {
        repeated("--feature-column", "NAME", "A column of features, in the model's order. Default: all the others",
                 options.feature_columns, any_text),
        repeated("--ignore-column", "NAME", "Leave this column out of the features", options.ignored_columns, any_text),
        repeated("--category-column", "NAME", "Encode this column one-hot, though it holds numbers",
                 options.category_columns, any_text),
        single("--date-order", "ORDER", "dmy, mdy or ymd, where the file does not tell", options.date_order,
               one_of<DateOrder>(date_order_names)),
        toggle("--no-standardize", "Feed the features as they are", options.raw_features),
    });
}
// clang-format on

Feature Feature::from_json(const nlohmann::json& json) {
    Feature feature;
    json.at("column").get_to(feature.column);
    const auto encoding = std::ranges::find(encoding_names, json.at("encoding").get<std::string>());
    if (encoding == encoding_names.end()) throw damaged_record("a column has an unknown encoding");
    feature.encoding = static_cast<Encoding>(encoding - encoding_names.begin());
    take(json, "mean", feature.mean);
    take(json, "deviation", feature.deviation);
    take(json, "categories", feature.categories);
    take(json, "decimal_mark", feature.decimal_mark);
    take(json, "date_order", feature.date_order);
    if (json.contains("fill")) feature.fill = json.at("fill").get<double>();
    take(json, "flagged", feature.flagged);
    if (feature.deviation == 0) throw damaged_record("a deviation is 0");
    return feature;
}

nlohmann::json Feature::to_json(int version) const {
    nlohmann::json json{{"column", column}, {"encoding", encoding_names[static_cast<size_t>(encoding)]}};
    if (is_amount()) {
        json["mean"] = mean;
        json["deviation"] = deviation;
    }
    put(json, "categories", categories);
    if (version < 2) return json;
    put(json, "decimal_mark", decimal_mark);
    put(json, "date_order", date_order);
    if (fill) json["fill"] = *fill;
    if (flagged) json["flagged"] = true;
    return json;
}

}  // namespace ortrain
