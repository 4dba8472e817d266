#include "data/encoders/boxed_images.h"

#include "base/testing.h"
#include "data/bind.h"
#include "data/boxes.h"
#include "formats/image_writers.h"

namespace ortrain {
namespace {

constexpr int64_t side = 48;

/// Three images. Each has one object, of its own class, in the colour of that channel.
Dataset three_objects(const testing::ScratchFolder& folder, const FieldSpec& input) {
    for (int64_t label = 0; label < 3; ++label) {
        Raster8 image({20, 40}, 3);
        for (int64_t y = 2; y < 12; ++y) {
            for (int64_t x = 4; x < 24; ++x) image.row(y)[3 * x + label] = 255;
        }
        folder.write(fmt::format("{}.png", label), encode_png(image));
        folder.write(fmt::format("{}.txt", label), fmt::format("{} 0.35 0.35 0.5 0.5", label));
    }
    DataOptions options;
    options.augmentation = {.crop = true, .flip = true, .mosaic = true, .is_given = true};
    DataNeeds needs{.inputs = {input}, .classes = 3};
    needs.read = [](const std::filesystem::path& path, Reading& reading) {
        read_boxed_images(path, {side, side}, reading);
    };
    return read_dataset(folder.path(), DataUse::Training, options, needs);
}

Tensor gathered(const Field& field, const Selection& selection) {
    const Tensor example(field.dtype(), field.shape());
    field.gather(selection, example.bytes());
    return example;
}

/// Whether its class's channel is bright all over the box, a pixel within its edges.
bool is_filled(const Box& box, std::span<const uint8_t> pixels) {
    const auto at = [](double fraction) { return std::llround(fraction * side); };
    for (int64_t y = at(box.top) + 1; y < at(box.bottom) - 1; ++y) {
        for (int64_t x = at(box.left) + 1; x < at(box.right) - 1; ++x) {
            if (pixels[(box.label * side + y) * side + x] < 200) return false;
        }
    }
    return true;
}

TEST_CASE("boxes move with their objects, and a mosaic takes only its peers") {
    const testing::ScratchFolder folder;
    const FieldSpec input{"x", DType::U8, {3, side, side}};
    const Dataset data = three_objects(folder, input);
    const Field images = bind_inputs(data, {&input, 1}).front();
    const Field labels = bind_labels(data, {"labels", DType::F32, {FieldSpec::any, label_columns}}, {});
    const std::array<int64_t, 2> peers{0, 1};
    double labelled = 0;
    double bright = 0;
    int64_t of_peers = 0;
    for (uint64_t seed = 0; seed < 60; ++seed) {
        const Selection selection{{peers.data(), 1}, {}, seed, peers};
        const Tensor image = gathered(images, selection);
        const std::span pixels = image.elements<const uint8_t>();
        bright += std::ranges::count_if(pixels, [](uint8_t level) { return level > 127; });
        for (const Box& box : boxes_in_labels(gathered(labels, selection).elements<const float>())) {
            CAPTURE(seed);
            CHECK(box.label != 2);
            CHECK(is_filled(box, pixels));
            labelled += box.area() * side * side;
            of_peers += box.label;
        }
    }
    CHECK(of_peers > 10);
    CHECK(std::abs(labelled / bright - 1) < 0.05);
}

}  // namespace
}  // namespace ortrain
