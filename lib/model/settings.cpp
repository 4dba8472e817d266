#include "model/settings.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/damage.h"
#include "base/wording.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

/// Format 2 added the edits of a model, and 3 the task and --set. Settings stay in the first that holds them,
/// which more readers know.
constexpr int format_version = 3;

int version_for(const Settings& settings) {
    if (!settings.task.empty() || !settings.task_options.empty() || !settings.set.empty()) return 3;
    return settings.new_head || !settings.lora.empty() ? 2 : 1;
}

std::vector<double> weight_list(const std::string& text) {
    std::vector<double> weights;
    for (const auto part : std::views::split(text, ','))
        weights.push_back(non_negative_number({part.begin(), part.end()}));
    if (std::ranges::count(weights, 0) == std::ssize(weights))
        throw bad_input("no class would count; give some a weight above 0");
    return weights;
}

std::pair<std::string, double> named_number(const std::string& text) {
    const size_t sign = text.rfind('=');
    if (sign == std::string::npos) throw bad_input("'{}' has no value; write it as in sr=16000", text);
    return {text.substr(0, sign), any_number(text.substr(sign + 1))};
}

struct LossParser {
    std::vector<std::string_view> names;

    LossParser() {
        for (const Loss* loss : all_losses()) names.push_back(loss->name);
    }
    const Loss* operator()(const std::string& text) const { return all_losses()[choice(text, names)]; }
};

/// A member as JSON, or null where it is unset.
template <class T>
Json stored(const T& member) {
    if constexpr (requires { member.has_value(); }) {
        return member ? stored(*member) : Json();
    } else if constexpr (std::is_enum_v<T>) {
        return format_as(member);
    } else if constexpr (requires { member.empty(); }) {
        return member.empty() ? Json() : Json(member);
    } else {
        return member;
    }
}

Json stored(const std::vector<const Loss*>& losses) {
    Json names;
    for (const Loss* loss : losses) names.push_back(loss->name);
    return names;
}

/// A member of Settings: its key in a file, and the option that sets it.
struct Setting {
    template <class Member>
    Setting(const char* json_key, Member& member)
        : key(json_key), save([&member] { return stored(member); }) {
        if constexpr (requires { member.has_value(); }) {
            load = [&member](const Json& json) { json.get_to(member.emplace()); };
        } else if constexpr (requires { Json().get_to(member); }) {
            load = [&member](const Json& json) { json.get_to(member); };
        }
    }

    template <class Member, class Parse>
    Setting(const char* json_key, std::string flag, std::string placeholder, std::string help, Member& member,
            const Parse& parse)
        : Setting(json_key, member) {
        if constexpr (std::is_assignable_v<Member&, decltype(parse(flag))>) {
            option = single(std::move(flag), std::move(placeholder), std::move(help), member, parse);
        } else {
            option = repeated(std::move(flag), std::move(placeholder), std::move(help), member, parse);
        }
        if constexpr (requires { parse.names; }) load = by_name(option);
    }

    template <class Member, class Parse>
    Setting(const char* json_key, std::string flag, std::string placeholder, std::string help, Member& member,
            const Parse& parse, Match match)
        : Setting(json_key, std::move(flag), std::move(placeholder), std::move(help), member, parse) {
        option = std::move(option).matched(match, [&member] { return shown_value(member); });
    }

    /// Where what has to match is not simply the member.
    Setting matched(Match match, std::function<std::string()> value) && {
        option = std::move(option).matched(match, std::move(value));
        return std::move(*this);
    }

    static std::function<void(const Json&)> by_name(const Option& named) {
        return [named](const Json& json) {
            for (const Json& name : json) {
                if (std::ranges::count(named.choices, name.get<std::string>()) == 0)
                    throw unsupported("its settings name {}; use a newer ortrain", name.dump());
                named.take(name.get<std::string>());
            }
        };
    }

    std::string key;
    std::function<Json()> save;
    std::function<void(const Json&)> load;
    Option option;
};

// clang-format off
std::vector<Setting> loss_settings(Settings& s) {
    const LossParser losses;
    return {
        {"losses", "--loss", "KIND", fmt::format("{}. Default: by the output and the labels", fmt::join(losses.names, ", ")),
         s.losses, losses},
        {"targets", "--target", "NAME", "The value that the loss reads. Default: the first float output",
         s.targets, any_text},
        {"loss_weights", "--loss-weight", "F", "The weight of each target's loss", s.loss_weights, any_number, Match::ResumeWarns},
        {"loss_output", "--loss-output", "NAME", "The loss that the model computes itself", s.loss_output, any_text},
        {"class_axis", "--class-axis", "N", "The output's axis of classes. Default: the last up to rank 3, and 1 from rank 4",
         s.class_axis, any_integer},
        {"class_weights", "--class-weights", "F,F,...", "The weight of each class in the loss",
         s.classes.weights, weight_list, Match::ResumeWarns},
        {"label_smoothing", "--label-smoothing", "F", "The share of each label that is spread over all classes. Default: 0",
         s.classes.smoothing, fraction, Match::ResumeWarns},
        {"ignore_index", "--ignore-index", "N", "The label that counts for nothing. Default: -100",
         s.classes.ignored, any_integer, Match::ResumeWarns},
    };
}

std::vector<Setting> weight_settings(Settings& s) {
    return {
        {"train", "--train", "GLOB", "Train only the weights that match. Default: every parameter", s.train, any_text},
        {"freeze", "--freeze", "GLOB", "Do not train the weights that match", s.freeze, any_text},
        {"tie", "--tie", "A,B", "Train two stored weights as one", s.ties.tie, name_pair},
        {"untie", "--untie", "GLOB", "Train shared weights apart", s.ties.untie, any_text},
        {"wrt", "--wrt", "INPUT", "Give a training graph this input's gradient too", s.wrt, any_text},
        {"batch_norm", "--batch-norm", "MODE", "The mode of batch norms: train or frozen. Default: as exported",
         s.batch_norm, one_of<BatchNormMode>(batch_norm_names)},
        Setting{"precision", "--precision", "KIND", "The type of activations: fp32 (the default), bf16 or fp16",
                s.precision, one_of<Precision>(precision_names)}
            .matched(Match::ResumeWarns, [&s] { return shown_value(s.precision.value_or(Precision::Fp32)); }),
    };
}

std::vector<Setting> edit_settings(Settings& s) {
    return {
        {"set", "--set", "INPUT=VALUE", "Fill an input with one number, such as a sample rate, in place of data", s.set, named_number},
        {"new_head", "--new-head", "N", "Replace the last linear layer by a fresh one with N outputs",
         s.new_head, positive_integer},
        {"pool", "--pool", "MODE", "Add the new head rather than replace a layer, on the mean of the tokens, the first or each: mean, cls or none",
         s.pool, one_of<PoolMode>(pool_names)},
        {"lora", "--lora", "GLOB", "Train low-rank adapters of these layers, and freeze the rest. 'all' is every linear layer but the head", s.lora, any_text},
        {"lora_rank", "--lora-rank", "R", "The rank of the adapters. Default: 8", s.lora_rank, positive_integer},
        {"lora_alpha", "--lora-alpha", "F", "Adapters are scaled by F / R. Default: R",
         s.lora_alpha, positive_number, Match::Resume},
    };
}
// clang-format on

std::vector<Setting> all_settings(Settings& s) {
    Sizes& sizes = s.default_sizes;
    std::vector<Setting> all{
        {"task", s.task}, {"batch_size", sizes.batch_size}, {"dims", sizes.dims}, {"shapes", sizes.shapes}};
    for (const auto group : {loss_settings, weight_settings, edit_settings})
        std::ranges::move(group(s), back_inserter(all));
    return all;
}

void add(OptionSet& options, const std::string& section, const std::vector<Setting>& settings) {
    for (const Setting& setting : settings) options.add(section, {setting.option});
}

/// Only what is set. A task's options go by their flags.
Json encode(Settings settings) {
    Json json = settings.task_options;
    json["version"] = version_for(settings);
    for (const Setting& setting : all_settings(settings)) {
        if (Json value = setting.save(); !value.is_null()) json[setting.key] = std::move(value);
    }
    return json;
}

Settings decode(const Json& json) {
    if (json.at("version").get<int>() > format_version) {
        throw unsupported("a newer ortrain built it; use that one, or run build-grad again");
    }
    Settings settings;
    for (const Setting& setting : all_settings(settings)) {
        if (json.contains(setting.key)) setting.load(json[setting.key]);
    }
    for (const auto& [key, value] : json.items()) {
        if (key.starts_with("--")) value.get_to(settings.task_options[key]);
    }
    return settings;
}

}  // namespace

void declare_loss_options(OptionSet& options, Settings& settings) {
    add(options, "Task and loss", loss_settings(settings));
}

void declare_weight_options(OptionSet& options, Settings& settings) {
    add(options, "What is trained", weight_settings(settings));
    add(options, "Model edits", edit_settings(settings));
}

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
