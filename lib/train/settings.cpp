#include "train/settings.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

/// Format 2 added the edits of a model. Settings without any stay in format 1, which more readers know.
constexpr int format_version = 2;

template <class Enum, size_t count>
Enum named(const Json& name, const std::array<std::string_view, count>& names) {
    const auto found = std::ranges::find(names, name.get<std::string>());
    if (found == names.end()) throw unsupported("its settings name {}; use a newer ortrain", name.dump());
    return static_cast<Enum>(found - names.begin());
}

/// Calls `visit(key, member)` for each member that JSON holds as it is.
template <class S, class Visit>
void each_plain_member(S& settings, const Visit& visit) {
    visit("targets", settings.targets);
    visit("loss_weights", settings.loss_weights);
    visit("loss_output", settings.loss_output);
    visit("class_weights", settings.classes.weights);
    visit("train", settings.train);
    visit("freeze", settings.freeze);
    visit("tie", settings.ties.tie);
    visit("untie", settings.ties.untie);
    visit("wrt", settings.wrt);
    visit("lora", settings.lora);
    visit("dims", settings.default_sizes.dims);
    visit("shapes", settings.default_sizes.shapes);
}

/// Likewise for the numbers that may be unset.
template <class S, class Visit>
void each_optional_member(S& settings, const Visit& visit) {
    visit("class_axis", settings.class_axis);
    visit("label_smoothing", settings.classes.smoothing);
    visit("ignore_index", settings.classes.ignored);
    visit("new_head", settings.new_head);
    visit("lora_rank", settings.lora_rank);
    visit("lora_alpha", settings.lora_alpha);
    visit("batch_size", settings.default_sizes.batch_size);
}

/// Only what is set.
Json encode(const Settings& settings) {
    Json json{{"version", settings.new_head || !settings.lora.empty() ? format_version : 1}};
    each_plain_member(settings, [&](const char* key, const auto& member) {
        if (!member.empty()) json[key] = member;
    });
    for (const LossKind kind : settings.losses) json["losses"].push_back(format_as(kind));
    each_optional_member(settings, [&](const char* key, const auto& member) {
        if (member) json[key] = *member;
    });
    if (settings.batch_norm) json["batch_norm"] = batch_norm_names[static_cast<size_t>(*settings.batch_norm)];
    if (settings.precision) json["precision"] = precision_names[static_cast<size_t>(*settings.precision)];
    if (settings.pool) json["pool"] = pool_names[static_cast<size_t>(*settings.pool)];
    return json;
}

Settings decode(const Json& json) {
    if (json.at("version").get<int>() > format_version) {
        throw unsupported("a newer ortrain built it; use that one, or run build-grad again");
    }
    Settings settings;
    each_plain_member(settings, [&](const char* key, auto& member) {
        if (json.contains(key)) json[key].get_to(member);
    });
    for (const Json& name : json.value("losses", Json::array())) {
        settings.losses.push_back(named<LossKind>(name, loss_names));
    }
    each_optional_member(settings, [&](const char* key, auto& member) {
        if (json.contains(key)) json[key].get_to(member.emplace());
    });
    if (json.contains("batch_norm")) {
        settings.batch_norm = named<BatchNormMode>(json["batch_norm"], batch_norm_names);
    }
    if (json.contains("precision")) settings.precision = named<Precision>(json["precision"], precision_names);
    if (json.contains("pool")) settings.pool = named<PoolMode>(json["pool"], pool_names);
    return settings;
}

}  // namespace

DType Settings::activation_type() const {
    return precision == Precision::Bf16   ? DType::BF16
           : precision == Precision::Fp16 ? DType::F16
                                          : DType::F32;
}

void Settings::override_with(const Settings& other) {
    // A loss of the model's own and losses that ortrain adds exclude each other.
    if (!other.losses.empty() || !other.targets.empty()) loss_output.clear();
    if (!other.loss_output.empty()) losses.clear();
    if (!other.loss_output.empty()) targets.clear();
    if (!other.loss_output.empty() || !other.targets.empty()) loss_weights.clear();

    Json json = encode(*this);
    json.update(encode(other));
    *this = decode(json);
    ties.as_version_1 = other.ties.as_version_1;
}

std::string Settings::serialize() const {
    return encode(*this).dump(-1, ' ', true, Json::error_handler_t::replace);
}

Settings Settings::parse(const std::string& text) {
    try {
        return decode(Json::parse(text));
    } catch (const Json::exception& failure) {
        throw bad_input("its settings are damaged ({}); run build-grad again", json_reason(failure));
    }
}

}  // namespace ortrain
