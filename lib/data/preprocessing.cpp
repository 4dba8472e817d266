#include "data/preprocessing.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;
using Feature = Preprocessing::Feature;

constexpr int version = 2;
constexpr std::array<std::string_view, 3> encodings{"number", "one-hot", "binary"};

template <class Value>
void put(Json& object, const char* key, const Value& value) {
    if (!value.empty()) object[key] = value;
}

template <class Value>
void take(const Json& object, const char* key, Value& value) {
    if (object.contains(key)) object.at(key).get_to(value);
}

void put(Json& object, const char* key, std::optional<int32_t> id) {
    if (id) object[key] = *id;
}

void take(const Json& object, const char* key, std::optional<int32_t>& id) {
    if (!object.contains(key)) return;
    id = object.at(key).get<int32_t>();
    if (*id < 0) throw damaged_record("a token id is negative");
}

void put(Json& object, const char* key, std::optional<DecimalMark> mark) {
    if (mark) object[key] = mark == DecimalMark::Point ? "." : ",";
}

void take(const Json& object, const char* key, std::optional<DecimalMark>& mark) {
    if (!object.contains(key)) return;
    const auto sign = object.at(key).get<std::string>();
    if (sign != "." && sign != ",") throw damaged_record("a decimal mark is unknown");
    mark = sign == "." ? DecimalMark::Point : DecimalMark::Comma;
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
    take(json, "decimal_mark", feature.decimal_mark);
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
    take(json, "end_id", text.end_id);
    take(json, "padding_id", text.padding_id);
    if (text.max_length < 1) throw damaged_record("the length is below 1");
    return text;
}

Json version1_of(const Preprocessing& settled) {
    Json json{{"version", 1}};
    put(json, "label_columns", settled.label_columns);
    put(json, "classes", settled.classes);
    if (settled.image) json["image"] = settled.image->to_json();
    for (const Feature& feature : settled.features) json["features"].push_back(json_of(feature));
    if (settled.text) json["text"] = json_of(*settled.text);
    return json;
}

std::string written(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

Error damaged_record(std::string_view reason) {
    return bad_input("the model's record of its preprocessing is damaged: {}; train the model again", reason);
}

Preprocessing Preprocessing::parse(std::string_view text) {
    Preprocessing settled;
    if (text.empty()) return settled;
    try {
        const Json json = Json::parse(text);
        if (const auto has = json.at("version").get<int64_t>(); has < 1 || has > version) {
            throw unsupported(
                "the model's preprocessing has version {}, and this ortrain reads up to {}; upgrade "
                "ortrain",
                has, version);
        }
        take(json, "label_columns", settled.label_columns);
        take(json, "classes", settled.classes);
        take(json, "label_decimal_mark", settled.label_decimal_mark);
        take(json, "ignored_columns", settled.ignored_columns);
        settled.numbered_columns = !json.value("header", true);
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
    Json json = version1_of(*this);
    json["version"] = version;
    put(json, "label_decimal_mark", label_decimal_mark);
    put(json, "ignored_columns", ignored_columns);
    if (numbered_columns) json["header"] = false;
    for (size_t at = 0; at < features.size(); ++at)
        put(json["features"][at], "decimal_mark", features[at].decimal_mark);
    if (text) {
        put(json["text"], "end_id", text->end_id);
        put(json["text"], "padding_id", text->padding_id);
    }
    return written(json);
}

std::string Preprocessing::fingerprinted() const { return written(version1_of(*this)); }

}  // namespace ortrain
