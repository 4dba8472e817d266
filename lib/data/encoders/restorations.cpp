#include "data/encoders/restorations.h"

#include "data/encoders/image_config.h"

namespace ortrain {
namespace {

constexpr auto input_names = std::to_array<std::string_view>({"inputs", "input", "lr", "lq", "low", "noisy"});
constexpr auto target_names =
    std::to_array<std::string_view>({"targets", "target", "hr", "gt", "high", "clean"});

/// A tile along one axis, which keeps [first, last) of itself.
struct Span {
    int64_t start;
    int64_t first;
    int64_t last;
};

/// Neighbours overlap by an eighth or more, since a model sees too little at a tile's edge.
std::vector<Span> spans_along(int64_t extent, int64_t tile) {
    if (extent <= tile) return {{0, 0, extent}};
    const int64_t overlap = tile / 8;
    const int64_t count = divide_up(extent - overlap, tile - overlap);
    const auto start = [&](int64_t at) { return at * (extent - tile) / (count - 1); };
    const auto border = [&](int64_t at) {
        return at == 0 ? 0 : at == count ? extent : (start(at - 1) + start(at) + tile) / 2;
    };
    std::vector<Span> spans;
    for (int64_t at = 0; at < count; ++at)
        spans.push_back({start(at), border(at) - start(at), border(at + 1) - start(at)});
    return spans;
}

/// Files beside a model that give it a size mean whole images by that.
Framing framing_for(bool stretches, const Reading& reading) {
    if (stretches) return Framing::Stretch;
    if (const auto& record = reading.settled.image)
        return record->framing == Framing::Tiles ? Framing::Tiles : Framing::Stretch;
    return ImageConfig::read(reading.needs.files).size ? Framing::Stretch : Framing::Tiles;
}

/// Images that are all of one small size keep it.
ImageSize usual_size(const ImageFileSet& images, Framing framing) {
    constexpr ImageSize whole{256, 256};
    const auto fits = [&](const ImageFacts& image) {
        return image.size == images.facts.front().size &&
               std::max(image.size.height, image.size.width) <= whole.width;
    };
    return framing == Framing::Stretch || std::ranges::all_of(images.facts, fits) ? whole
                                                                                  : ImageSize{128, 128};
}

ImageInput as_labels(const RestoredOutput& output, const ImageInput& input) {
    const std::optional<ImageLayout> layout = ImageLayout::of(output.field.shape, input.layout.size);
    if (!layout) {
        throw bad_input(
            "restore needs an image with 1 or 3 channels, but '{}' is {} for each example; choose another "
            "--target",
            output.field.name, format_extents(output.field.shape));
    }
    ImageInput labels{{"labels", output.field.dtype}, *layout, input.transform};
    labels.transform.channels = layout->channels;
    Normalization& normalization = labels.transform.normalization;
    normalization = output.normalization.value_or(normalization);
    if (!normalization.suits(layout->channels)) normalization = {};
    return labels;
}

/// How many times the model enlarges a tile.
int64_t scale_of(ImageSize input, ImageSize output) {
    const int64_t scale = output.height / input.height;
    if (output == ImageSize{scale * input.height, scale * input.width}) return scale;
    throw bad_input(
        "the model makes {}x{} of {}x{}, so its tiles would not fit together; choose another --image-size, "
        "or add --stretch",
        output.height, output.width, input.height, input.width);
}

void check_targets(const ImagePairs& pairs, const std::vector<ImageSize>& wanted) {
    for (int64_t file = 0; file < std::ssize(pairs.partners.files); ++file) {
        const ImageSize size = pairs.partners.facts[file].size;
        if (size == wanted[file]) continue;
        throw bad_input("{} is {}x{}, but the model makes {}x{} of its input; resize it, or add --stretch",
                        pairs.partners.path(file).string(), size.height, size.width, wanted[file].height,
                        wanted[file].width);
    }
}

std::vector<Restorations::Tile> tiles_of(const std::vector<ImageSize>& sizes, ImageSize tile, int64_t scale) {
    std::vector<Restorations::Tile> tiles;
    for (int64_t file = 0; file < std::ssize(sizes); ++file) {
        for (const Span& y : spans_along(sizes[file].height, tile.height)) {
            for (const Span& x : spans_along(sizes[file].width, tile.width)) {
                const ImageSize kept{scale * (y.last - y.first), scale * (x.last - x.first)};
                tiles.push_back(
                    {file, scale * y.start, scale * x.start, {scale * y.first, scale * x.first, kept}});
            }
        }
    }
    return tiles;
}

/// The scenes of the inputs, and with another `size` those of the targets.
struct Tiler {
    std::vector<ImageSize> sizes;
    Restorations restorations;
    ImageSize tile;
    Augmentation augmentation;

    Scene scene(int64_t row, const Selection& selection, ImageSize size) const {
        const Viewpoint view = Viewpoint::drawn(augmentation, selection, row);
        const Restorations::Tile& own = restorations.tiles[row];
        const ImageSize whole = sizes[own.file];
        if (restorations.is_stretched) return Scene::stretched(own.file, whole, view, size);

        const int64_t scale = restorations.layout.size.height / tile.height;
        Crop source{own.top / scale,
                    own.left / scale,
                    {std::min(tile.height, whole.height), std::min(tile.width, whole.width)}};
        if (augmentation.crop && selection.augmentation) {
            source.top = std::llround(view.down * static_cast<double>(whole.height - source.size.height));
            source.left = std::llround(view.across * static_cast<double>(whole.width - source.size.width));
        }
        const ImageSize filled{source.size.height * size.height / tile.height,
                               source.size.width * size.width / tile.width};
        return {{{own.file, whole, {source, filled, {.size = filled}}}}, view.flipped};
    }
};

Restorations plan_restorations(const ImagePairs& pairs, const ImageInput& input, const ImageInput& labels) {
    const ImageSize from = input.layout.size;
    const ImageSize to = labels.layout.size;
    Restorations all{labels.layout, labels.transform.normalization};
    all.is_stretched = input.transform.framing == Framing::Stretch;
    for (const ImageFacts& image : pairs.images.facts) {
        all.sizes.push_back({std::max<int64_t>(image.size.height * to.height / from.height, 1),
                             std::max<int64_t>(image.size.width * to.width / from.width, 1)});
        all.has_16_bits |= image.has_16_bits;
        if (all.is_stretched) all.tiles.push_back({.file = std::ssize(all.tiles), .kept = {.size = to}});
    }
    if (all.is_stretched) return all;
    all.tiles = tiles_of(pairs.images.sizes(), from, scale_of(from, to));
    check_targets(pairs, all.sizes);
    return all;
}

}  // namespace

const PairedFolders restoration_folders{input_names, target_names, "target"};

double Restorations::mean_squared_error(std::span<const float> a, std::span<const float> b,
                                        const Crop& part) const {
    double sum = 0;
    for (int64_t channel = 0; channel < layout.channels; ++channel) {
        for (int64_t y = part.top; y < part.top + part.size.height; ++y) {
            for (int64_t x = part.left; x < part.left + part.size.width; ++x) {
                const int64_t at = layout.offset(channel, y, x);
                const double error =
                    normalization.pixel_of(a[at], channel) - normalization.pixel_of(b[at], channel);
                sum += error * error;
            }
        }
    }
    return sum / static_cast<double>(layout.channels * part.size.height * part.size.width);
}

double decibels_of(double mean_squared_error) {
    return -10 * std::log10(std::max(mean_squared_error, 1e-10));
}

void read_restorations(const std::filesystem::path& path, bool stretches,
                       const std::function<RestoredOutput(const Extents&)>& output_for, Reading& reading) {
    if (reading.options.augmentation.colour)
        throw bad_input("--augment colour would change what there is to restore; leave it out");
    const ImagePairs pairs = open_image_pairs(path, restoration_folders, reading);
    const Framing framing = framing_for(stretches, reading);
    const ImageInput input =
        settle_image_input(pairs.images.facts, {usual_size(pairs.images, framing), framing}, reading);
    const ImageInput labels = as_labels(output_for(input.layout.shape()), input);
    const auto tiler =
        std::make_shared<const Tiler>(pairs.images.sizes(), plan_restorations(pairs, input, labels),
                                      input.layout.size, reading.options.augmentation);
    const std::vector<Restorations::Tile>& tiles = tiler->restorations.tiles;
    const auto encode = [&](const ImageFileSet& files, const ImageInput& as) {
        const auto staging = [tiler, size = as.layout.size](int64_t row, const Selection& selection) {
            return tiler->scene(row, selection, size);
        };
        encode_scenes(files, as, std::ssize(tiles), staging, reading);
    };
    encode(pairs.images, input);
    if (reading.wants_labels()) encode(pairs.partners, labels);

    Contents& contents = reading.contents;
    contents.files.clear();
    for (const Restorations::Tile& tile : tiles) {
        contents.files.push_back(pairs.images.files[tile.file]);
        contents.records.push_back(tile.file);
    }
    contents.originals = tiler->restorations;
    contents.lazy_bytes += 3 * tiles.size() * sizeof(Restorations::Tile);
    if (tiles.size() > pairs.images.files.size()) {
        reading.note("its images are cut into {} of {}x{}; --stretch resizes them whole instead",
                     counted(std::ssize(tiles), "tile"), input.layout.size.height, input.layout.size.width);
    }
}

}  // namespace ortrain
