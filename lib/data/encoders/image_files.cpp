#include "data/encoders/image_files.h"

#include <cmath>
#include <mutex>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/files.h"
#include "data/encoders/augmentation.h"
#include "data/encoders/image_array.h"
#include "data/encoders/image_config.h"
#include "data/encoders/resize.h"

namespace ortrain {
namespace {

constexpr int64_t any = FieldSpec::any;

/// Small images of one size keep it, unless there are to be bars round them.
ImageSize guess_size(std::span<const ImageFacts> facts, const ImageHabits& habits) {
    const ImageSize usual = habits.usual_size;
    const ImageSize first = facts.front().size;
    const bool alike = std::ranges::count(facts, first, &ImageFacts::size) == std::ssize(facts);
    const bool is_small = first.height <= usual.height && first.width <= usual.width;
    return alike && is_small && habits.framing != Framing::Letterbox ? first : usual;
}

ImageLayout settle_layout(const FieldSpec& input, ImageSize guessed, const ImageConfig& config,
                          Reading& reading) {
    std::optional<ImageSize> given = reading.options.image_size;
    if (!given) given = reading.settled.image ? reading.settled.image->size : config.size;
    const std::optional<ImageLayout> fitting = ImageLayout::of(input.shape, given);
    if (!fitting) {
        throw bad_input(
            "it holds images, but '{}' takes {}; use a model that takes a height, a width and 1 or 3 "
            "channels",
            input.name, format_wanted(input.shape));
    }
    ImageLayout layout = *fitting;
    ImageSize& size = layout.size;
    const bool open = size.height == any || size.width == any;
    const ImageSize chosen = given.value_or(guessed);
    if (size.height == any) size.height = chosen.height;
    if (size.width == any) size.width = chosen.width;
    if (reading.options.image_size && size != chosen) {
        throw bad_input(
            "'{}' takes {}, which --image-size cannot change; drop the flag, or export the model at that "
            "size",
            input.name, format_wanted(input.shape));
    }
    if (size.height < 1 || size.width < 1 || size.height > most_pixels / size.width)
        throw bad_input("images cannot be resized to {}x{}; choose another --image-size", size.height,
                        size.width);
    if (open && !given)
        reading.note("the model leaves the size open, so it is {}x{}; --image-size sets another", size.height,
                     size.width);
    return layout;
}

/// From the flags, then the model's record, then the files beside it.
ImageTransform settle_transform(const FieldSpec& input, const ImageLayout& layout, const ImageConfig& config,
                                Reading& reading) {
    const DataOptions& options = reading.options;
    ImageTransform transform =
        reading.settled.image.value_or(ImageTransform{.size = config.size.value_or(layout.size),
                                                      .resample = config.resample,
                                                      .crop = config.crop,
                                                      .blends_alpha = !options.as_version_1,
                                                      .keeps_16_bits = !options.as_version_1});
    transform.set_size(layout.size);
    transform.channels = layout.channels;
    if (options.normalization) {
        transform.normalization = *options.normalization;
    } else if (is_float(input.dtype)) {
        transform.normalization = config.normalization_for(layout.channels).value_or(transform.normalization);
    }
    check_normalization(transform.normalization, input, layout.channels);
    if (config.size) {
        reading.note("as {} says, images are {} to {}x{}", config.file.string(),
                     transform.crop ? "resized, and their centres cropped" : "stretched", layout.size.height,
                     layout.size.width);
    }
    return transform;
}

/// glibc would keep freed blocks of up to 32 MiB, in a heap for each thread that has decoded an image.
void return_large_blocks_when_freed() {
#ifdef __GLIBC__
    constexpr int large = 1 << 20;
    mallopt(M_MMAP_THRESHOLD, large);
    mallopt(M_TRIM_THRESHOLD, 2 * large);
#endif
}

/// The files of one data set.
struct Source {
    std::filesystem::path folder;
    std::vector<std::string> files;
    Augmentation augmentation;
    int64_t decoding_bytes = 0;  ///< of the largest
    bool has_16_bits = false;    ///< in any of them
    std::mutex decoding;         ///< the plan has room for one image at a time
};

class ImageFiles : public ImageArray {
public:
    ImageFiles(std::shared_ptr<Source> source, const ImageLayout& layout, ImageTransform transform,
               DType dtype, bool takes_turns = true)
        : source_(std::move(source)),
          transform_(std::move(transform)),
          encoder_(layout, transform_.normalization, dtype),
          takes_turns_(takes_turns) {}

    int64_t examples() const override { return std::ssize(source_->files); }
    Extents shape() const override { return layout().shape(); }
    const ImageLayout& layout() const override { return encoder_.layout(); }
    int64_t cost() const override { return source_->decoding_bytes; }

    std::shared_ptr<const ImageArray> with(const Normalization& normalization) const override {
        ImageTransform transform = transform_;
        transform.normalization = normalization;
        return std::make_shared<ImageFiles>(source_, layout(), std::move(transform), encoder_.dtype());
    }

    /// These go to a device, whose plan leaves out the host's memory, so threads decode all but huge ones at
    /// once.
    std::shared_ptr<const LazyArray> bytes() const override {
        constexpr int64_t huge = 128 << 20;
        if (source_->has_16_bits && transform_.keeps_16_bits) return nullptr;
        return std::make_shared<ImageFiles>(source_, layout(), transform_, DType::U8, cost() > huge);
    }

    Levels levels() const override { return encoder_.levels(); }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const override {
        ensure(dtype == encoder_.dtype(), "images keep the type of the input that they were read for");
        const Viewpoint view = Viewpoint::drawn(source_->augmentation, selection, row);
        const auto encode = [&](const auto& whole) {
            auto image = resized(whole, Resizing::of(view.within(whole.size), transform_));
            view.tint.apply(image);
            encoder_.write(image, view.flipped, to);
        };
        std::unique_lock lock(source_->decoding, std::defer_lock);
        if (takes_turns_) lock.lock();
        std::visit(encode, decode(row, view));
    }

private:
    /// With twice the pixels left along each side, reducing a JPEG changes the result very little.
    ImageSize enough_for(const Viewpoint& view) const {
        const std::optional<CentreCrop>& crop = transform_.crop;
        if (crop && crop->resize == CentreCrop::Resize::None) return {most_pixels, most_pixels};
        const ImageSize size = crop ? crop->size : transform_.size;
        const auto twice = [](int64_t extent, double fraction) {
            return std::llround(2 * static_cast<double>(extent) / fraction);
        };
        return {twice(size.height, view.height), twice(size.width, view.width)};
    }

    Image decode(int64_t row, const Viewpoint& view) const {
        return decode_image_file(source_->folder / source_->files[row], enough_for(view), transform_);
    }

    std::shared_ptr<Source> source_;
    ImageTransform transform_;
    ImageEncoder encoder_;
    bool takes_turns_;  ///< among the threads that decode
};

}  // namespace

Error undecodable(const std::filesystem::path& path, const Error& cause) {
    return bad_input("cannot decode {}: {}; replace it or remove it", path.string(), cause.what());
}

Image decode_image_file(const std::filesystem::path& path, ImageSize at_least,
                        const ImageTransform& transform) {
    const MappedFile file(path);
    try {
        return decode_image(file.bytes(), {at_least, transform.channels == 1, transform.blends_alpha,
                                           transform.keeps_16_bits});
    } catch (const Error& error) {
        throw undecodable(path, error);
    }
}

int64_t decoding_bytes(std::span<const ImageFacts> facts, const ImageLayout& layout) {
    int64_t most = 0;
    for (const ImageFacts& image : facts) {
        // Of 16 bits: its rows at the new width, the result, and that as floats.
        const int64_t rows = image.size.height + 3 * layout.size.height;
        const int64_t resizing = rows * layout.size.width * layout.channels * sizeof(uint16_t);
        most = std::max(most, image.decoding_bytes + resizing);
    }
    if (constexpr int64_t noticeable = 4 << 20; most > noticeable) return_large_blocks_when_freed();
    return most;
}

ImageInput settle_image_input(std::span<const ImageFacts> facts, const ImageHabits& habits,
                              Reading& reading) {
    if (reading.options.augmentation.mosaic && habits.framing != Framing::Letterbox)
        throw bad_input("--augment mosaic is for --task detect; leave it out");
    const FieldSpec input = reading.lone_input("images");
    reading.use_flags<ImageOptions>();
    const bool is_settled = reading.settled.image || reading.options.as_version_1;
    ImageConfig config = is_settled ? ImageConfig{} : ImageConfig::read(reading.needs.files);
    if (habits.framing) config.crop.reset();
    const ImageLayout layout = settle_layout(input, guess_size(facts, habits), config, reading);
    ImageTransform transform = settle_transform(input, layout, config, reading);
    if (habits.framing) transform.crop.reset();
    transform.framing = habits.framing.value_or(Framing::Stretch);
    reading.settled.image = transform;
    return {input, layout, transform};
}

void encode_image_files(const std::filesystem::path& folder, std::span<const ImageFacts> facts,
                        Reading& reading) {
    const auto [input, layout, transform] = settle_image_input(facts, {}, reading);
    Contents& contents = reading.contents;
    const auto source = std::make_shared<Source>(folder, contents.files, reading.options.augmentation);
    source->decoding_bytes = decoding_bytes(facts, layout);
    source->has_16_bits =
        std::ranges::any_of(facts, [](const ImageFacts& image) { return image.has_16_bits; });
    contents.lazy_bytes += source->decoding_bytes;
    for (const std::string& file : contents.files)
        contents.lazy_bytes += sizeof(std::string) + file.size() + 2 * sizeof(void*);
    contents.lazy[input.name] = std::make_shared<ImageFiles>(source, layout, transform, input.dtype);
}

}  // namespace ortrain
