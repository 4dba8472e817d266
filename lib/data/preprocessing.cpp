#include "data/preprocessing.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;
using Feature = Preprocessing::Feature;

constexpr int version = 1;
constexpr std::array<std::string_view, 3> encodings{"number", "one-hot", "binary"};

template <class Value>
void put(Json& object, const char* key, const Value& value) {
    if (!value.empty()) object[key] = value;
}

template <class Value>
void take(const Json& object, const char* key, Value& value) {
    if (object.contains(key)) object.at(key).get_to(value);
}

Json json_of(const Feature& feature) {
    Json json{{"column", feature.column}, {"encoding", encodings[static_cast<size_t>(feature.encoding)]}};
    if (feature.encoding == Feature::Encoding::Number) {
        json["mean"] = feature.mean;
        json["deviation"] = feature.deviation;
    }
    put(json, "categories", feature.categories);
    return json;
}

Feature feature_from(const Json& json) {
    Feature feature;
    json.at("column").get_to(feature.column);
    const auto encoding = std::ranges::find(encodings, json.at("encoding").get<std::string>());
    if (encoding == encodings.end()) throw damaged_record("a column has an unknown encoding");
    feature.encoding = static_cast<Feature::Encoding>(encoding - encodings.begin());
    take(json, "mean", feature.mean);
    take(json, "deviation", feature.deviation);
    take(json, "categories", feature.categories);
    if (feature.deviation == 0) throw damaged_record("a deviation is 0");
    return feature;
}

Json json_of(const Preprocessing::Text& text) {
    Json json{{"tokenizer", text.tokenizer}, {"max_length", text.max_length}};
    put(json, "columns", text.columns);
    put(json, "prompt_column", text.prompt_column);
    put(json, "response_column", text.response_column);
    put(json, "chat_template", text.chat_template);
    return json;
}

Preprocessing::Text text_from(const Json& json) {
    Preprocessing::Text text;
    json.at("tokenizer").get_to(text.tokenizer);
    json.at("max_length").get_to(text.max_length);
    take(json, "columns", text.columns);
    take(json, "prompt_column", text.prompt_column);
    take(json, "response_column", text.response_column);
    take(json, "chat_template", text.chat_template);
    if (text.max_length < 1) throw damaged_record("the length is below 1");
    return text;
}

}  // namespace

Error damaged_record(std::string_view reason) {
    return bad_input("the model's record of its preprocessing is damaged: {}; train the model again", reason);
}

Preprocessing Preprocessing::parse(std::string_view text) {
    Preprocessing settled;
    if (text.empty()) return settled;
    try {
        const Json json = Json::parse(text);
        if (const auto has = json.at("version").get<int64_t>(); has != version) {
            throw unsupported(
                "the model's preprocessing has version {}, and this ortrain reads version {}; upgrade "
                "ortrain",
                has, version);
        }
        take(json, "label_columns", settled.label_columns);
        take(json, "classes", settled.classes);
        if (json.contains("image")) settled.image = ImageTransform::from_json(json.at("image"));
        if (json.contains("text")) settled.text = text_from(json.at("text"));
        if (json.contains("features")) {
            for (const Json& feature : json.at("features")) settled.features.push_back(feature_from(feature));
        }
    } catch (const Json::exception& failure) {
        throw damaged_record(json_reason(failure));
    }
    return settled;
}

std::string Preprocessing::to_json() const {
    Json json{{"version", version}};
    put(json, "label_columns", label_columns);
    put(json, "classes", classes);
    if (image) json["image"] = image->to_json();
    for (const Feature& feature : features) json["features"].push_back(json_of(feature));
    if (text) json["text"] = json_of(*text);
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool holds_text(const DataOptions& options) {
    return !options.tokenizer.empty() || Preprocessing::parse(options.preprocessing).text.has_value();
}

}  // namespace ortrain
