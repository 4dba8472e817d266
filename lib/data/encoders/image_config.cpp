#include "data/encoders/image_config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;
using Resize = CentreCrop::Resize;

/// The entries of a JSON object. One that is null is absent.
class Entries {
public:
    explicit Entries(Json object) : object_(std::move(object)) {}

    bool has(const char* key) const { return object_.contains(key) && !object_.at(key).is_null(); }
    const Json& operator[](const char* key) const { return object_.at(key); }

    Error wrong(const char* key, std::string_view wanted) const {
        return bad_input("'{}' is {}; make it {}", key, object_.at(key).dump(), wanted);
    }

    bool flag(const char* key, bool otherwise) const {
        if (has(key) && !object_.at(key).is_boolean()) throw wrong(key, "true or false");
        return has(key) ? object_.at(key).get<bool>() : otherwise;
    }

    std::string text(const char* key) const {
        return has(key) && object_.at(key).is_string() ? object_.at(key).get<std::string>() : "";
    }

    double number(const char* key, double otherwise, double least, double most) const {
        if (!has(key)) return otherwise;
        const Json& value = object_.at(key);
        if (value.is_number() && value >= least && value <= most) return value.get<double>();
        throw wrong(key, fmt::format("a number from {} to {}", least, most));
    }

    /// From one number, or a list.
    std::vector<double> numbers(const char* key) const {
        const Json list = object_.at(key).is_array() ? object_.at(key) : Json::array({object_.at(key)});
        if (list.empty() || !std::ranges::all_of(list, &Json::is_number))
            throw wrong(key, "a number for each channel");
        return list.get<std::vector<double>>();
    }

    /// From a number, a list that ends in a height and a width, or an object as transformers has it.
    ImageSize size(const char* key) const {
        constexpr int64_t longest_side = 1 << 14;
        const auto side = [&](const Json& value) {
            if (value.is_number() && value >= 1 && value <= longest_side) return value.get<int64_t>();
            throw wrong(key, "a number of pixels, or a height and a width");
        };
        const Json& value = object_.at(key);
        if (value.is_array() && value.size() >= 2) return {side(value[value.size() - 2]), side(value.back())};
        const Entries sides(value);
        for (const auto& [height, width] : {std::pair("height", "width"),
                                            {"shortest_edge", "shortest_edge"},
                                            {"max_height", "max_width"},
                                            {"longest_edge", "longest_edge"}}) {
            if (sides.has(height) && sides.has(width)) return {side(sides[height]), side(sides[width])};
        }
        return {side(value), side(value)};
    }

    /// From its name, or Pillow's number.
    Resample resample(const char* key, Resample otherwise) const {
        if (!has(key)) return otherwise;
        if (const std::optional<Resample> named = resample_named(text(key))) return *named;
        return static_cast<Resample>(std::lround(number(key, 0, 0, static_cast<int>(Resample::Hamming))));
    }

    Normalization normalization(const char* mean, const char* deviation) const {
        Normalization given{numbers(mean), numbers(deviation)};
        if (std::ranges::min(given.deviation) <= 0) throw wrong(deviation, "positive");
        return given;
    }

private:
    Json object_;
};

/// The size of which `size` is that fraction.
ImageSize enlarged(ImageSize size, double fraction) {
    const auto side = [&](int64_t extent) {
        return std::max<int64_t>(static_cast<int64_t>(static_cast<double>(extent) / fraction), 1);
    };
    return {side(size.height), side(size.width)};
}

double crop_fraction(const Entries& config, double otherwise) {
    return config.number("crop_pct", otherwise, 0.1, 2);
}

/// transformers' image processors, which differ in what they make of the same keys.
class Processor {
public:
    explicit Processor(Entries config)
        : config_(std::move(config)),
          type_(config_.text("image_processor_type") + config_.text("feature_extractor_type")) {}

    /// A processor of sound has the same file.
    bool takes_images() const {
        return config_.has("size") || config_.has("crop_size") || config_.has("image_mean") ||
               config_.has("do_rescale") || config_.has("rescale_factor");
    }

    ImageConfig config() const {
        ImageConfig image{.normalization = normalization()};
        frame(image);
        const bool is_bicubic =
            (image.crop && !is("MobileNet")) || is("ConvNext") || is("Beit") || is("Siglip");
        image.resample = config_.resample("resample", is_bicubic ? Resample::Bicubic : Resample::Bilinear);
        return image;
    }

private:
    bool is(std::string_view family) const { return type_.starts_with(family); }

    void frame(ImageConfig& image) const {
        const bool crops =
            config_.has("crop_size") && config_.flag("do_center_crop", !is("Beit") && !is("EfficientNet"));
        if (crops) image.size = config_.size("crop_size");
        if (!config_.flag("do_resize", true)) {
            if (crops) image.crop = {Resize::None, *image.size};
            return;
        }
        if (!config_.has("size") && !crops) return;
        const ImageSize size = config_.size(config_.has("size") ? "size" : "crop_size");
        if (!crops) image.size = size;

        constexpr int64_t stretched_from = 384;  // by ConvNext's, which ResNets and RegNets share
        const double fraction = crop_fraction(config_, is("ConvNext") || is("Levit") ? 0.875 : 0);
        if (fraction > 0 && (crops || size.height < stretched_from)) {
            image.crop = {Resize::ShortestEdge, enlarged(size, fraction)};
        } else if (crops) {
            image.crop = {is_shortest_edge() ? Resize::ShortestEdge : Resize::Stretch, size};
        }
    }

    bool is_shortest_edge() const {
        if (!config_.has("size")) return true;
        if (config_["size"].is_number()) return !is("DeiT") && !is("Beit") && !is("EfficientNet");
        return Entries(config_["size"]).has("shortest_edge");
    }

    std::optional<Normalization> normalization() const {
        const bool has_moments = config_.has("image_mean") && config_.has("image_std");
        const bool normalizes = config_.flag("do_normalize", has_moments && !is("MobileViT"));
        const bool is_told = config_.has("do_normalize") || config_.has("do_rescale") ||
                             config_.has("rescale_factor") || is("MobileViT");
        if (normalizes ? !has_moments : !is_told) return std::nullopt;

        Normalization given = normalizes ? config_.normalization("image_mean", "image_std") : Normalization{};
        const double factor = config_.number("rescale_factor", 1.0 / 255, 1e-9, 1e9);
        given.white = config_.flag("do_rescale", true) ? 255 * factor : 255;
        if (std::abs(given.white - 1) < 1e-5) given.white = 1;
        given.bgr = config_.flag("do_flip_channel_order", is("MobileViT"));
        if (!is("EfficientNet")) return given;
        for (double& mean : given.mean) mean += config_.flag("rescale_offset", false) ? 1 : 0;
        for (double& deviation : given.deviation)
            deviation *= config_.flag("include_top", true) ? deviation : 1;
        return given;
    }

    Entries config_;
    std::string type_;
};

ImageConfig from_transformers(const Json& json) {
    const Processor processor{Entries(json.value("image_processor", json))};
    return processor.takes_images() ? processor.config() : ImageConfig{};
}

/// Early files have the entries of "pretrained_cfg" at the top.
ImageConfig from_timm(const Json& json) {
    const Entries config(json.value("pretrained_cfg", json));
    if (!config.has("input_size") || !config.has("mean") || !config.has("std")) return {};
    const ImageSize size = config.size("input_size");
    const double fraction = crop_fraction(config, 0.875);
    const Resize resize = config.text("crop_mode") == "squash" ? Resize::Stretch : Resize::ShortestEdge;
    return {.size = size,
            .resample = config.resample("interpolation", Resample::Bicubic),
            .crop = CentreCrop{resize, enlarged(size, fraction), true},
            .normalization = config.normalization("mean", "std")};
}

}  // namespace

ImageConfig ImageConfig::read(const ModelFiles& files) {
    for (const auto& [name, parse] : {std::pair("preprocessor_config.json", &from_transformers),
                                      {"processor_config.json", &from_transformers},
                                      {"config.json", &from_timm}}) {
        const Json json = files.json(name);
        try {
            ImageConfig config = parse(json);
            config.file = files.find(name);
            if (config.size || config.normalization) return config;
        } catch (const Error& error) {
            throw error.within(files.find(name).string());
        }
    }
    return {};
}

std::optional<Normalization> ImageConfig::normalization_for(int64_t channels) const {
    if (!normalization) return std::nullopt;
    Normalization fitted = *normalization;
    for (std::vector<double>* numbers : {&fitted.mean, &fitted.deviation}) {
        if (std::ranges::min(*numbers) == std::ranges::max(*numbers)) numbers->resize(1);
    }
    if (fitted.suits(channels)) return fitted;
    throw bad_input(
        "{} has a mean or a deviation for other channels than the model's {}; add --normalize MEAN:DEVIATION",
        file.string(), channels);
}

}  // namespace ortrain
