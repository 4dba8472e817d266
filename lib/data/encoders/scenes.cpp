#include "data/encoders/scenes.h"

#include <mutex>

#include "data/encoders/image_array.h"

namespace ortrain {
namespace {

/// Of the bars, as YOLO's runtimes have them.
constexpr uint32_t grey_level = 114;

/// What the copies of one array share.
struct Stage {
    ImageFileSet files;
    Staging staging;
    int64_t examples = 0;
    bool is_random = false;
    bool has_16_bits = false;
    int64_t cost = 0;

    std::mutex decoding;  ///< the plan has room for one image at a time
    int64_t last_file = -1;
    std::shared_ptr<const Image> last_image;  ///< since its other tiles often come next
};

template <class Sample>
Raster<Sample> with_depth_of(Raster<Sample> image, Sample /*wanted*/) {
    return image;
}

template <class Sample, class Other>
Raster<Sample> with_depth_of(const Raster<Other>& image, Sample /*wanted*/) {
    Raster<Sample> wide(image.size, image.channels);
    std::ranges::transform(image.samples, wide.samples.begin(), [](uint32_t level) {
        return level * Raster<Sample>::white / Raster<Other>::white;
    });
    return wide;
}

template <class Sample>
void repeat_edges(Raster<Sample>& canvas, ImageSize filled) {
    const int64_t channels = canvas.channels;
    const int64_t width = canvas.size.width * channels;
    for (int64_t y = 0; y < canvas.size.height; ++y) {
        Sample* row = canvas.row(y);
        if (y >= filled.height) std::copy_n(row - width, width, row);
        for (int64_t at = filled.width * channels; at < width; ++at) row[at] = row[at - channels];
    }
}

class Scenes : public ImageArray {
public:
    Scenes(std::shared_ptr<Stage> stage, ImageInput input, bool takes_turns = true)
        : stage_(std::move(stage)),
          input_(std::move(input)),
          encoder_(input_.layout, input_.transform.normalization, input_.field.dtype),
          takes_turns_(takes_turns) {}

    int64_t examples() const override { return stage_->examples; }
    Extents shape() const override { return layout().shape(); }
    const ImageLayout& layout() const override { return input_.layout; }
    int64_t cost() const override { return stage_->cost; }
    bool is_random() const override { return stage_->is_random; }
    Levels levels() const override { return encoder_.levels(); }

    std::shared_ptr<const ImageArray> with(const Normalization& normalization) const override {
        ImageInput input = input_;
        input.transform.normalization = normalization;
        return std::make_shared<Scenes>(stage_, std::move(input));
    }

    /// For a device, whose plan leaves out the host's memory.
    std::shared_ptr<const LazyArray> bytes() const override {
        constexpr int64_t huge = 128 << 20;
        if (stage_->has_16_bits) return nullptr;
        ImageInput input = input_;
        input.field.dtype = DType::U8;
        return std::make_shared<Scenes>(stage_, std::move(input), cost() > huge);
    }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const override {
        ensure(dtype == encoder_.dtype(), "images keep the type of the input that they were read for");
        const Scene scene = stage_->staging(row, selection);
        std::unique_lock lock(stage_->decoding, std::defer_lock);
        if (takes_turns_) lock.lock();
        if (stage_->has_16_bits) return encoder_.write(render<uint16_t>(scene), scene.flipped, to);
        encoder_.write(render<uint8_t>(scene), scene.flipped, to);
    }

private:
    bool has_tiles() const { return input_.transform.framing == Framing::Tiles; }

    /// With twice the pixels left along each side, reducing a JPEG changes the result very little.
    std::shared_ptr<const Image> decode(const Piece& piece) const {
        const bool remembers = has_tiles() && takes_turns_;
        if (remembers && stage_->last_file == piece.file) return stage_->last_image;
        const auto& [source, size, window, resample] = piece.resizing;
        const ImageSize enough{2 * size.height * piece.whole.height / source.size.height,
                               2 * size.width * piece.whole.width / source.size.width};
        const auto image = std::make_shared<const Image>(
            decode_image_file(stage_->files.path(piece.file), enough, input_.transform));
        if (remembers) std::tie(stage_->last_file, stage_->last_image) = std::pair(piece.file, image);
        return image;
    }

    template <class Sample>
    Raster<Sample> render(const Scene& scene) const {
        Raster<Sample> canvas(layout().size, layout().channels);
        std::ranges::fill(canvas.samples, grey_level * (canvas.white / Raster8::white));
        for (const Piece& piece : scene.pieces) {
            const auto part_of = [&](const auto& whole) {
                return with_depth_of(resized(whole, piece.resizing_of(whole.size, input_.transform.resample)),
                                     Sample());
            };
            Raster<Sample> part = std::visit(part_of, *decode(piece));
            scene.tint.apply(part);
            paste(part, {.size = part.size}, canvas, piece.top, piece.left);
            if (has_tiles()) repeat_edges(canvas, part.size);
        }
        return canvas;
    }

    std::shared_ptr<Stage> stage_;
    ImageInput input_;
    ImageEncoder encoder_;
    bool takes_turns_;  ///< among the threads that decode
};

}  // namespace

std::vector<ImageSize> ImageFileSet::sizes() const {
    std::vector<ImageSize> all;
    for (const ImageFacts& image : facts) all.push_back(image.size);
    return all;
}

Resizing Piece::resizing_of(ImageSize actual, Resample resample) const {
    const auto scaled = [](int64_t start, int64_t count, int64_t from, int64_t to) {
        const int64_t first = start * to / from;
        return std::pair(first, std::max<int64_t>((start + count) * to / from - first, 1));
    };
    const Crop& source = resizing.source;
    const auto [down, height] = scaled(source.top, source.size.height, whole.height, actual.height);
    const auto [across, width] = scaled(source.left, source.size.width, whole.width, actual.width);
    return {{down, across, {height, width}}, resizing.size, resizing.window, resample};
}

Scene Scene::stretched(int64_t file, ImageSize whole, const Viewpoint& view, ImageSize size) {
    return {{{file, whole, {view.within(whole), size, {.size = size}}}}, view.flipped, view.tint};
}

void encode_scenes(const ImageFileSet& files, const ImageInput& input, int64_t examples, Staging staging,
                   Reading& reading, bool is_random) {
    const auto stage = std::make_shared<Stage>(files, std::move(staging), examples, is_random);
    stage->has_16_bits =
        input.transform.keeps_16_bits &&
        std::ranges::any_of(files.facts, [](const ImageFacts& image) { return image.has_16_bits; });
    stage->cost = decoding_bytes(files.facts, input.layout);
    Contents& contents = reading.contents;
    contents.lazy_bytes += 2 * stage->cost;  // with the canvas, and the image before
    for (const std::string& file : files.files)
        contents.lazy_bytes += 2 * (sizeof(std::string) + sizeof(ImageFacts) + file.size());
    contents.lazy[input.field.name] = std::make_shared<Scenes>(stage, input);
}

}  // namespace ortrain
