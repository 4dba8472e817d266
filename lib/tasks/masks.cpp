#include "tasks/masks.h"

#include <ranges>

#include "data/encoders/masked_images.h"
#include "formats/image_writers.h"
#include "tasks/image_task.h"

namespace ortrain {
namespace {

Raster16 likeliest(std::span<const float> probabilities, ImageSize size) {
    Raster16 classes(size, 1);
    const size_t pixels = classes.samples.size();
    for (size_t number = 1; number < probabilities.size() / pixels; ++number) {
        for (size_t at = 0; at < pixels; ++at) {
            if (probabilities[number * pixels + at] > probabilities[classes.samples[at] * pixels + at])
                classes.samples[at] = number;
        }
    }
    return classes;
}

/// The two pixels round the centre of one at another size.
struct Neighbours {
    int64_t low;
    int64_t high;
    double share;  ///< of the second

    static Neighbours of(int64_t at, int64_t extent, int64_t own_extent) {
        const double centre = std::max((at + 0.5) * own_extent / extent - 0.5, 0.0);
        const auto low = static_cast<int64_t>(centre);
        return {low, std::min(low + 1, own_extent - 1), centre - low};
    }
};

/// With the probabilities resized bilinearly, which changes nothing where four neighbours agree.
Raster16 mask_of(const Tensor& answer, ImageSize size) {
    const Tensor floats = answer.cast(DType::F32);
    const std::span probabilities = floats.elements<const float>();
    const ImageSize own{answer.shape()[1], answer.shape()[2]};
    const Raster16 coarse = likeliest(probabilities, own);
    Raster16 mask(size, 1);
    for (int64_t y = 0; y < size.height; ++y) {
        const Neighbours rows = Neighbours::of(y, size.height, own.height);
        for (int64_t x = 0; x < size.width; ++x) {
            const auto [left, right, share] = Neighbours::of(x, size.width, own.width);
            const std::array near{coarse.row(rows.low)[left], coarse.row(rows.low)[right],
                                  coarse.row(rows.high)[left], coarse.row(rows.high)[right]};
            const auto probability = [&](int64_t number) {
                const auto along = [&](int64_t row) {
                    const float* line = &probabilities[(number * own.height + row) * own.width];
                    return (1 - share) * line[left] + share * line[right];
                };
                return (1 - rows.share) * along(rows.low) + rows.share * along(rows.high);
            };
            mask.row(y)[x] =
                std::ranges::count(near, near[0]) == 4
                    ? near[0]
                    : std::ranges::max(std::views::iota(int64_t{0}, answer.shape()[0]), {}, probability);
        }
    }
    return mask;
}

template <class Sample>
Raster<Sample> spelled_out(const Raster16& classes, const std::vector<MaskValue>& values, int64_t channels) {
    Raster<Sample> mask(classes.size, channels);
    Sample* to = mask.row(0);
    for (const uint16_t number : classes.samples) {
        const MaskValue value = values[number];
        for (int64_t channel = channels - 1; channel >= 0; --channel)
            *to++ = value < colour_bit ? value : value >> (8 * channel);
    }
    return mask;
}

/// Class numbers would look black, so they get a palette.
std::string png_of(const Raster16& classes, const MaskLegend& legend) {
    const std::vector<MaskValue>& values = legend.values();
    const MaskValue highest = std::ranges::max(values);
    if (highest >= colour_bit) return encode_png(spelled_out<uint8_t>(classes, values, 3));
    if (highest > Raster8::white) return encode_png(spelled_out<uint16_t>(classes, values, 1));
    Palette palette(legend.has_class_numbers() ? values.size() : 0);
    for (size_t number = 1; number < palette.size(); ++number)
        palette[number] = colour_of_class(static_cast<int64_t>(number));
    return encode_png(spelled_out<uint8_t>(classes, values, 1), palette);
}

/// A pixel that the labels give no class is below zero.
struct Comparison {
    std::vector<int64_t> actual;
    std::vector<int64_t> chosen;

    static Comparison of(const Answered& example) {
        const Extents& shape = example.answer.shape();
        const std::vector<uint16_t> chosen = mask_of(example.answer, {shape[1], shape[2]}).samples;
        Comparison both{example.labels().integers(), {chosen.begin(), chosen.end()}};
        std::ranges::replace_if(both.actual, [&](int64_t number) { return number >= shape[0]; }, -1);
        return both;
    }

    double wrong_share() const {
        int64_t wrong = 0;
        int64_t all = 0;
        for (size_t at = 0; at < actual.size(); ++at) {
            all += actual[at] >= 0 ? 1 : 0;
            wrong += actual[at] >= 0 && actual[at] != chosen[at] ? 1 : 0;
        }
        return static_cast<double>(wrong) / std::max<int64_t>(all, 1);
    }
};

Raster8 tinted(const Raster8& image, std::span<const int64_t> classes) {
    Raster8 result(image.size, 3);
    std::map<int64_t, Colour> colours;
    for (size_t at = 0; at < classes.size(); ++at) {
        const auto [colour, is_new] = colours.try_emplace(classes[at]);
        if (is_new) colour->second = classes[at] < 0 ? Colour{255, 255, 255} : colour_of_class(classes[at]);
        for (int64_t channel = 0; channel < 3; ++channel)
            result.samples[3 * at + channel] =
                (2 * image.samples[at * image.channels + channel % image.channels] +
                 3 * colour->second[channel]) /
                5;
    }
    return result;
}

Illustration draw(const Answered& example) {
    constexpr size_t most_named = 12;
    const Comparison both = Comparison::of(example);
    const Raster8 image = example.image();
    Illustration drawn{
        fmt::format("{:.1f}% of the pixels are wrong", 100 * both.wrong_share()),
        {{image, "image"}, {tinted(image, both.actual), "mask"}, {tinted(image, both.chosen), "answer"}}};
    std::set<int64_t> seen(both.actual.begin(), both.actual.end());
    seen.insert(both.chosen.begin(), both.chosen.end());
    for (const int64_t number : seen) {
        if (number >= 0 && drawn.legend.size() < most_named)
            drawn.legend.emplace_back(example.class_name(number), colour_of_class(number));
    }
    return drawn;
}

}  // namespace

AnswerSink mask_writer(const Dataset& data, const std::filesystem::path& folder) {
    const auto* images = data.originals<MaskedImages>();
    if (!images) return nullptr;
    return [&data, images, folder](int64_t row, const Tensor& answer) {
        write_png(folder, data, row, png_of(mask_of(answer, images->sizes[row]), images->legend));
    };
}

const Illustrator mask_illustrator{
    are_labelled_images, [](const Answered& example) { return Comparison::of(example).wrong_share(); }, draw};

}  // namespace ortrain
