#include "tasks/illustration.h"

#include <numbers>

#include "data/encoders/image_array.h"
#include "data/encoders/resize.h"

namespace ortrain {
namespace {

Raster8 reduced(const Raster8& image) {
    constexpr int64_t longest_side = 320;
    const int64_t longest = std::max({image.size.height, image.size.width, longest_side});
    const ImageSize size{divide_up(image.size.height * longest_side, longest),
                         divide_up(image.size.width * longest_side, longest)};
    return resized(image, {{.size = image.size}, size, {.size = size}});
}

/// One probability stands for two classes.
std::vector<double> probabilities_of(const Answered& example) {
    std::vector<double> probabilities = example.answer.numbers();
    if (probabilities.size() == 1) probabilities.insert(probabilities.begin(), 1 - probabilities.front());
    return probabilities;
}

bool has_one_class(const Dataset& data, std::span<const Field> fields) {
    return are_labelled_images(data, fields) && element_count(fields.back().shape()) == 1;
}

/// By how much another class is likelier than the right one.
double lead_of_another(const Answered& example) {
    const std::vector<double> probabilities = probabilities_of(example);
    const int64_t actual = std::llround(example.labels().number());
    return actual < 0 || actual >= std::ssize(probabilities)
               ? 0
               : std::ranges::max(probabilities) - probabilities[actual];
}

Illustration draw_class(const Answered& example) {
    const std::vector<double> probabilities = probabilities_of(example);
    const int64_t chosen = std::ranges::max_element(probabilities) - probabilities.begin();
    const int64_t actual = std::llround(example.labels().number());
    return {fmt::format("{} {} ({:.0f}%)", chosen == actual ? "right:" : "taken for",
                        example.class_name(chosen), 100 * probabilities[chosen]),
            {{example.image(), example.class_name(actual)}}};
}

}  // namespace

Picture::Picture(const Raster8& image, std::string caption)
    : image(reduced(image)), caption(std::move(caption)) {}

Tensor Answered::example_of(const Field& field) const {
    const Tensor example(field.dtype(), field.shape());
    field.gather({{&row, 1}}, example.bytes());
    return example;
}

Raster8 Answered::image() const {
    const Field& input = fields.front();
    const ImageLayout layout = ImageLayout::of(input.shape()).value();
    if (input.dtype() == DType::U8)
        return image_from<uint8_t>(example_of(input), layout, Normalization::raw());
    const Field plain(data.source(), input.array(), ImageArray::behind(input, data)->with({}),
                      {input.name(), input.dtype(), input.shape()});
    return image_from<uint8_t>(example_of(plain), layout, {});
}

std::string Answered::class_name(int64_t number) const {
    const Names& names = data.class_names();
    return number >= 0 && number < std::ssize(names) ? names[number] : std::to_string(number);
}

bool are_labelled_images(const Dataset& data, std::span<const Field> fields) {
    if (fields.size() != 2 || fields.back().name() != "labels") return false;
    const Field& input = fields.front();
    const std::optional<ImageLayout> layout = ImageLayout::of(input.shape());
    // A row of bytes may be anything, unless it came from an image.
    if (!layout || (layout->order == ImageLayout::Order::Flat && !data.is_costly())) return false;
    return input.dtype() == DType::U8 || ImageArray::behind(input, data) != nullptr;
}

Colour colour_of_class(int64_t number) {
    const double hue = 2 * std::numbers::pi * (std::numbers::phi * static_cast<double>(number) + 0.4);
    const auto level = [&](int third) {
        return static_cast<uint8_t>(
            std::lround(135 + 120 * std::cos(hue - third * 2 * std::numbers::pi / 3)));
    };
    return {level(0), level(1), level(2)};
}

const Illustrator class_illustrator{has_one_class, lead_of_another, draw_class};

}  // namespace ortrain
