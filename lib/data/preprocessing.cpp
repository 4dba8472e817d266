#include "data/preprocessing.h"

#include "base/damage.h"
#include "data/settings.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr int newest_version = 2;

std::string written(const Preprocessing& settled, int version) {
    Json json{{"version", version}};
    settled.SourceState::save(json, version);
    settled.LabelState::save(json, version);
    if (settled.image) json["image"] = settled.image->to_json();
    for (const Feature& feature : settled.features) json["features"].push_back(feature.to_json(version));
    if (settled.text) json["text"] = settled.text->to_json(version);
    if (settled.sound) json["sound"] = settled.sound->to_json();
    if (version >= 2) put(json, "alphabet", settled.alphabet);
    if (version >= 2 && settled.series) json["series"] = settled.series->to_json();
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Preprocessing Preprocessing::parse(std::string_view text) {
    Preprocessing settled;
    if (text.empty()) return settled;
    try {
        const Json json = Json::parse(text);
        if (const auto version = json.at("version").get<int64_t>(); version < 1 || version > newest_version) {
            throw unsupported(
                "the model's preprocessing has version {}, and this ortrain reads up to {}; upgrade ortrain",
                version, newest_version);
        }
        settled.SourceState::load(json);
        settled.LabelState::load(json);
        if (json.contains("image")) settled.image = ImageTransform::from_json(json.at("image"));
        if (json.contains("text")) settled.text = TextState::from_json(json.at("text"));
        if (json.contains("sound")) settled.sound = SoundTransform::from_json(json.at("sound"));
        if (json.contains("series")) settled.series = SeriesState::from_json(json.at("series"));
        take(json, "alphabet", settled.alphabet);
        if (json.contains("alphabet") && std::ranges::count(settled.alphabet, "") != 1)
            throw damaged_record("its alphabet has no single blank");
        for (const Json& feature : json.value("features", Json::array()))
            settled.features.push_back(Feature::from_json(feature));
    } catch (const Json::exception& failure) {
        throw damaged_record(json_reason(failure));
    }
    return settled;
}

std::string Preprocessing::to_json() const { return written(*this, newest_version); }

std::string Preprocessing::fingerprinted() const { return written(*this, 1); }

}  // namespace ortrain
