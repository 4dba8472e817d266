#include "data/encoders/masked_images.h"

#include "data/encoders/classes.h"

namespace ortrain {
namespace {

constexpr auto image_names =
    std::to_array<std::string_view>({"images", "image", "imgs", "img", "jpegimages"});
constexpr auto mask_names =
    std::to_array<std::string_view>({"masks", "mask", "segmentationclass", "labels", "annotations"});

constexpr int64_t ignored_pixel = -100;

class Masks : public LazyArray {
public:
    Masks(ImageFileSet files, MaskLegend legend, ImageSize size, Staging staging)
        : files_(std::move(files)), legend_(std::move(legend)), size_(size), staging_(std::move(staging)) {}

    int64_t examples() const override { return std::ssize(files_.files); }
    Extents shape() const override { return {size_.height, size_.width}; }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const override {
        ensure(dtype == DType::I64, "a mask is class numbers");
        const Scene scene = staging_(row, selection);
        const Raster16 whole = legend_.classes_of(Mask::open(files_.path(row)));
        const Raster16 mask = resized(whole, scene.pieces.front().resizing_of(whole.size, Resample::Nearest));
        auto* label = reinterpret_cast<int64_t*>(to);
        for (int64_t y = 0; y < size_.height; ++y) {
            for (int64_t x = 0; x < size_.width; ++x) {
                const uint16_t number = mask.row(y)[scene.flipped ? size_.width - 1 - x : x];
                *label++ = number == MaskLegend::no_class ? ignored_pixel : number;
            }
        }
    }

private:
    ImageFileSet files_;
    MaskLegend legend_;
    ImageSize size_;
    Staging staging_;
};

}  // namespace

const PairedFolders mask_folders{image_names, mask_names, "mask"};

void read_masked_images(const std::filesystem::path& path, MaskOptions options,
                        const std::function<int64_t(const Extents&)>& classes_for, Reading& reading) {
    ImagePairs pairs = open_image_pairs(path, mask_folders, reading);
    const ImageInput input = settle_image_input(pairs.images.facts, {{512, 512}, Framing::Stretch}, reading);
    const ImageSize size = input.layout.size;
    const Staging staging = [sizes = pairs.images.sizes(), size, augmentation = reading.options.augmentation](
                                int64_t row, const Selection& selection) {
        return Scene::stretched(row, sizes[row], Viewpoint::drawn(augmentation, selection, row), size);
    };
    encode_scenes(pairs.images, input, std::ssize(pairs.images.files), staging, reading);

    options.classes = classes_for(input.layout.shape());
    if (options.classes >= MaskLegend::no_class)
        throw bad_input("the model has {} classes, which no mask can hold; check --class-axis",
                        options.classes);
    set_class_count(options.classes, reading);
    options.classes_have_names = !known_classes(reading).names.empty();
    const MaskLegend legend = reading.wants_labels() ? MaskLegend::settle(pairs.partners, options, reading)
                                                     : MaskLegend::known(options, reading);
    reading.contents.originals = MaskedImages{pairs.images.sizes(), legend};
    if (reading.wants_labels())
        reading.contents.lazy["labels"] =
            std::make_shared<Masks>(std::move(pairs.partners), legend, size, staging);
}

}  // namespace ortrain
