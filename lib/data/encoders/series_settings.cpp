#include "data/encoders/series_settings.h"

#include "data/settings.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

Features features_from(const Json& list) {
    Features features;
    for (const Json& feature : list) features.push_back(Feature::from_json(feature));
    return features;
}

Json json_of(const Features& features) {
    Json list;
    for (const Feature& feature : features) list.push_back(feature.to_json(2));
    return list;
}

}  // namespace

SeriesState SeriesState::from_json(const Json& json) {
    SeriesState series{.window = json.at("window").get<int32_t>(),
                       .time_first = json.at("time_first").get<bool>(),
                       .features = features_from(json.at("features")),
                       .labels = features_from(json.at("labels"))};
    take(json, "date_column", series.date_column);
    take(json, "date_order", series.date_order);
    take(json, "series_column", series.series_column);
    if (series.window < 1 || series.features.empty() || series.labels.empty())
        throw damaged_record("its windows are empty");
    return series;
}

Json SeriesState::to_json() const {
    Json json{{"window", window},
              {"time_first", time_first},
              {"features", json_of(features)},
              {"labels", json_of(labels)}};
    put(json, "date_column", date_column);
    put(json, "date_order", date_order);
    put(json, "series_column", series_column);
    return json;
}

}  // namespace ortrain
