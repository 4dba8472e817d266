#include "data/encoders/image_settings.h"

#include <fmt/ranges.h>

#include <array>
#include <ranges>

#include "data/settings.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr std::array<std::string_view, 4> normalization_names{"none", "imagenet", "raw", "caffe"};
constexpr std::array<std::string_view, 6> resample_names{"nearest", "lanczos", "bilinear",
                                                         "bicubic", "box",     "hamming"};
constexpr std::array<std::string_view, 3> resize_names{"stretch", "shortest-edge", "none"};
constexpr std::array<std::string_view, 3> framing_names{"stretch", "letterbox", "tiles"};
constexpr std::array<std::string_view, 5> augmentation_names{"crop", "flip", "colour", "mosaic", "none"};
constexpr std::array augmentation_members{&Augmentation::crop, &Augmentation::flip, &Augmentation::colour,
                                          &Augmentation::mosaic};

template <class Enum, size_t count>
std::optional<Enum> enum_named(const std::array<std::string_view, count>& names, std::string_view name) {
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

ImageSize size_from(const Json& json) {
    return {json.at("height").get<int64_t>(), json.at("width").get<int64_t>()};
}

CentreCrop crop_from(const Json& json) {
    constexpr int64_t longest_side = 1 << 20;
    const auto resize = enum_named<CentreCrop::Resize>(resize_names, json.at("resize").get<std::string>());
    const ImageSize size = size_from(json);
    if (!resize || std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > longest_side)
        throw damaged_record("its crop is impossible");
    return {*resize, size, json.at("rounds_to_even").get<bool>()};
}

Names parts_of(const std::string& text, char separator) {
    Names parts;
    for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
    return parts;
}

Normalization parse_normalization(const std::string& text) {
    if (const std::optional<Normalization> named = Normalization::named(text)) return *named;
    const Names sides = parts_of(text, ':');
    if (sides.size() != 2 || sides[0].empty() || sides[1].empty()) {
        throw bad_input(
            "'{}' is not imagenet, none, raw, caffe or MEAN:DEVIATION, such as 0.5:0.25 or "
            "0.5,0.4,0.4:0.2,0.2,0.3",
            text);
    }
    Normalization given{{}, {}};
    for (const std::string& part : parts_of(sides[0], ',')) given.mean.push_back(any_number(part));
    for (const std::string& part : parts_of(sides[1], ',')) given.deviation.push_back(positive_number(part));
    return given;
}

ImageSize parse_size(const std::string& text) {
    const Names sides = parts_of(text, 'x');
    if (sides.empty() || sides.size() > 2)
        throw bad_input("'{}' is not a size, such as 224 or 240x320", text);
    return {positive_integer(sides.front()), positive_integer(sides.back())};
}

void add_augmentations(const std::string& text, Augmentation& augmentation) {
    for (const std::string& part : parts_of(any_text(text), ',')) {
        const size_t kind = choice(part == "color" ? "colour" : part, augmentation_names);
        if (kind < augmentation_members.size()) {
            augmentation.*augmentation_members[kind] = true;
        } else {
            augmentation = {};
        }
    }
    augmentation.is_given = true;
}

std::string shown_augmentations(const Augmentation& augmentation) {
    std::vector<std::string_view> names;
    for (size_t kind = 0; kind < augmentation_members.size(); ++kind) {
        if (augmentation.*augmentation_members[kind]) names.push_back(augmentation_names[kind]);
    }
    return names.empty() ? "none" : fmt::to_string(fmt::join(names, ","));
}

}  // namespace

Names ImageOptions::given_flags() const {
    return those_given({{"--normalize", normalization.has_value()},
                        {"--image-size", image_size.has_value()},
                        {"--augment", augmentation.any()}});
}

// clang-format off
void declare(OptionSet& set, ImageOptions& options) {
    set.add("Images", {
        single("--normalize", "HOW", "imagenet, none (0 to 1), raw (0 to 255), caffe or MEAN:DEVIATION. Default: the model's",
               options.normalization, parse_normalization),
        single("--image-size", "HxW", "The size of the images, where the model leaves it open", options.image_size, parse_size),
        toggle("--skip-bad-images", "Leave out the image files that cannot be read", options.skips_bad_images),
    });
}
// clang-format on

void declare(OptionSet& set, Augmentation& augmentation) {
    Option option{
        Option::Kind::Repeated, "--augment", "A,B",
        "Vary the training images by crop, flip, colour or mosaic. Default: none, but all for detect",
        [&augmentation](const std::string& text) { add_augmentations(text, augmentation); }};
    set.add("Images", {std::move(option).matched(Match::ResumeWarns, [&augmentation] {
                return shown_augmentations(augmentation);
            })});
}

std::optional<Normalization> Normalization::named(std::string_view name) {
    const std::optional<size_t> place = enum_named<size_t>(normalization_names, name);
    if (!place) return std::nullopt;
    return std::array{Normalization{}, imagenet(), raw(), caffe()}[*place];
}

bool Normalization::suits(int64_t channels) const {
    const auto fits = [&](const std::vector<double>& numbers) {
        return numbers.size() == 1 || std::ssize(numbers) == channels;
    };
    return fits(mean) && fits(deviation);
}

double Normalization::pixel_of(double value, int64_t channel) const {
    const auto own = [&](const std::vector<double>& numbers) {
        return numbers[numbers.size() > 1 ? channel : 0];
    };
    const double pixel = (value * own(deviation) + own(mean)) / white;
    return pixel > 0 ? std::min(pixel, 1.0) : 0;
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
    return enum_named<Resample>(resample_names, name);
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
    const auto framing = enum_named<Framing>(framing_names, json.value("framing", "stretch"));
    if (!framing) throw damaged_record("its framing is unknown");
    image.framing = *framing;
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
    if (framing != Framing::Stretch) json["framing"] = framing_names[static_cast<size_t>(framing)];
    return json;
}

}  // namespace ortrain
