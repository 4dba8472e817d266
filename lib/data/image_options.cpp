#include "data/image_options.h"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "data/preprocessing.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr std::array<std::string_view, 4> normalization_names{"none", "imagenet", "raw", "caffe"};
constexpr std::array<std::string_view, 6> resample_names{"nearest", "lanczos", "bilinear",
                                                         "bicubic", "box",     "hamming"};
constexpr std::array<std::string_view, 3> resize_names{"stretch", "shortest-edge", "none"};

template <class Enum, size_t count>
std::optional<Enum> one_of(const std::array<std::string_view, count>& names, std::string_view name) {
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

ImageSize size_from(const Json& json) {
    return {json.at("height").get<int64_t>(), json.at("width").get<int64_t>()};
}

CentreCrop crop_from(const Json& json) {
    constexpr int64_t longest_side = 1 << 20;
    const auto resize = one_of<CentreCrop::Resize>(resize_names, json.at("resize").get<std::string>());
    const ImageSize size = size_from(json);
    if (!resize || std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > longest_side)
        throw damaged_record("its crop is impossible");
    return {*resize, size, json.at("rounds_to_even").get<bool>()};
}

}  // namespace

std::optional<Normalization> Normalization::named(std::string_view name) {
    const std::optional<size_t> place = one_of<size_t>(normalization_names, name);
    if (!place) return std::nullopt;
    return std::array{Normalization{}, imagenet(), raw(), caffe()}[*place];
}

bool Normalization::suits(int64_t channels) const {
    const auto fits = [&](const std::vector<double>& numbers) {
        return numbers.size() == 1 || std::ssize(numbers) == channels;
    };
    return fits(mean) && fits(deviation);
}

std::string format_as(const Normalization& normalization) {
    for (const std::string_view name : normalization_names) {
        if (Normalization::named(name) == normalization) return std::string(name);
    }
    const auto list = [&](std::vector<double> numbers) {
        for (double& number : numbers) number /= normalization.white;
        return fmt::format("{}", fmt::join(numbers, ","));
    };
    return list(normalization.mean) + ':' + list(normalization.deviation);
}

std::optional<Resample> resample_named(std::string_view name) {
    return one_of<Resample>(resample_names, name);
}

void ImageTransform::set_size(ImageSize other) {
    if (crop) {
        crop->size = {std::max<int64_t>(crop->size.height * other.height / size.height, 1),
                      std::max<int64_t>(crop->size.width * other.width / size.width, 1)};
    }
    size = other;
}

// What a record leaves out is as version 1 had it.
ImageTransform ImageTransform::from_json(const Json& json) {
    ImageTransform image{.size = size_from(json)};
    if (std::min(image.size.height, image.size.width) < 1) throw damaged_record("its images have no pixels");
    json.at("channels").get_to(image.channels);
    Normalization& normalization = image.normalization;
    json.at("mean").get_to(normalization.mean);
    json.at("deviation").get_to(normalization.deviation);
    if (std::ranges::count(normalization.deviation, 0) > 0) throw damaged_record("a deviation is 0");
    normalization.white = json.value("white", 1.0);
    normalization.bgr = json.value("bgr", false);

    const std::optional<Resample> resample = resample_named(json.value("resample", "bilinear"));
    if (!resample) throw damaged_record("its filter is unknown");
    image.resample = *resample;
    if (json.contains("crop")) image.crop = crop_from(json.at("crop"));
    image.blends_alpha = json.value("blends_alpha", false);
    image.keeps_16_bits = json.value("keeps_16_bits", false);
    return image;
}

Json ImageTransform::to_json() const {
    Json json{{"height", size.height},
              {"width", size.width},
              {"channels", channels},
              {"mean", normalization.mean},
              {"deviation", normalization.deviation}};
    if (normalization.white != 1) json["white"] = normalization.white;
    if (normalization.bgr) json["bgr"] = true;
    if (resample != Resample::Bilinear) json["resample"] = resample_names[static_cast<size_t>(resample)];
    if (crop) {
        json["crop"] = {{"resize", resize_names[static_cast<size_t>(crop->resize)]},
                        {"height", crop->size.height},
                        {"width", crop->size.width},
                        {"rounds_to_even", crop->rounds_to_even}};
    }
    if (blends_alpha) json["blends_alpha"] = true;
    if (keeps_16_bits) json["keeps_16_bits"] = true;
    return json;
}

}  // namespace ortrain
