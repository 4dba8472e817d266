#include "data/encoders/boxed_images.h"

#include <cmath>
#include <numeric>

#include "data/encoders/classes.h"
#include "data/sources/box_labels.h"
#include "data/words.h"
#include "formats/elements.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

using BoxesByImage = std::vector<std::vector<Box>>;

/// Of some pixels, as fractions of the canvas.
Box frame_of(const Crop& area, ImageSize canvas) {
    const auto x = [&](int64_t at) { return static_cast<double>(at) / static_cast<double>(canvas.width); };
    const auto y = [&](int64_t at) { return static_cast<double>(at) / static_cast<double>(canvas.height); };
    return {0, x(area.left), y(area.top), x(area.left + area.size.width), y(area.top + area.size.height)};
}

/// Where the whole of a piece's image lies, seen or not.
Box frame_of(const Piece& piece, ImageSize canvas) {
    const Crop& window = piece.resizing.window;
    return frame_of(Crop{piece.top - window.top, piece.left - window.left, piece.resizing.size}, canvas);
}

int64_t part_of(int64_t extent, double fraction) {
    return std::llround(static_cast<double>(extent) * fraction);
}

/// Letterboxes, and mosaics of four images (Bochkovskiy et al., 2020).
struct Director {
    std::vector<ImageSize> sizes;
    ImageSize canvas;
    Augmentation augmentation;

    Scene scene(int64_t row, const Selection& selection) const {
        if (!selection.augmentation) return {{centred(row, 1, 0, 0)}};
        Draws draws(*selection.augmentation, row);
        Scene scene{.flipped = draws.uniform() < 0.5 && augmentation.flip};
        if (augmentation.colour) scene.tint = Tint::drawn(draws);
        const auto drawn = [&](double middle, double reach) {
            return augmentation.crop ? draws.between(middle - reach, middle + reach) : middle;
        };
        const double zoom = drawn(1, 0.5);
        // Half of the examples stay whole, as those that the model will meet are.
        if (augmentation.mosaic && !selection.peers.empty() && draws.uniform() < 0.5) {
            scene.pieces = mosaic(row, zoom, selection.peers, draws);
        } else {
            const double down = drawn(0, 0.1);
            scene.pieces = {centred(row, zoom, down, drawn(0, 0.1))};
        }
        std::erase_if(scene.pieces, [](const Piece& piece) {
            return std::min(piece.resizing.window.size.height, piece.resizing.window.size.width) < 1;
        });
        return scene;
    }

    ImageSize fitted(int64_t file, double zoom) const {
        const auto [height, width] = sizes[file];
        const double scale = zoom * std::min(static_cast<double>(canvas.height) / static_cast<double>(height),
                                             static_cast<double>(canvas.width) / static_cast<double>(width));
        return {std::max<int64_t>(part_of(height, scale), 1), std::max<int64_t>(part_of(width, scale), 1)};
    }

    /// What lies outside the canvas is cut off.
    Piece placed(int64_t file, const Crop& area) const {
        const int64_t top = std::max<int64_t>(area.top, 0);
        const int64_t left = std::max<int64_t>(area.left, 0);
        const ImageSize seen{std::min(area.top + area.size.height, canvas.height) - top,
                             std::min(area.left + area.size.width, canvas.width) - left};
        return {file,
                sizes[file],
                {{.size = sizes[file]}, area.size, {top - area.top, left - area.left, seen}},
                top,
                left};
    }

    Piece centred(int64_t file, double zoom, double down, double across) const {
        const ImageSize size = fitted(file, zoom);
        return placed(file, {(canvas.height - size.height) / 2 + part_of(canvas.height, down),
                             (canvas.width - size.width) / 2 + part_of(canvas.width, across), size});
    }

    /// The four meet at a random point.
    std::vector<Piece> mosaic(int64_t row, double zoom, std::span<const int64_t> peers, Draws& draws) const {
        const int64_t y = part_of(canvas.height, draws.between(0.2, 0.8));
        const int64_t x = part_of(canvas.width, draws.between(0.2, 0.8));
        const int64_t own = draws.below(4);
        std::vector<Piece> pieces;
        for (int64_t corner = 0; corner < 4; ++corner) {
            const int64_t file = corner == own ? row : peers[draws.below(std::ssize(peers))];
            const ImageSize size = fitted(file, zoom);
            pieces.push_back(
                placed(file, {corner < 2 ? y - size.height : y, corner % 2 == 0 ? x - size.width : x, size}));
        }
        return pieces;
    }
};

/// The rows that an example's labels have. A mosaic seldom has more boxes than four usual images.
int64_t room_for(const BoxesByImage& boxes, bool has_mosaics) {
    double most = 1;
    double mean = 0;
    double square = 0;
    for (const std::vector<Box>& own : boxes) {
        const auto count = static_cast<double>(own.size());
        most = std::max(most, count);
        mean += count / static_cast<double>(boxes.size());
        square += count * count / static_cast<double>(boxes.size());
    }
    const double of_four = 4 * mean + 6 * std::sqrt(std::max(square - mean * mean, 0.0));
    return std::llround(has_mosaics ? std::clamp(of_four, most, 4 * most) : most);
}

class Boxes : public LazyArray {
public:
    Boxes(BoxesByImage boxes, std::shared_ptr<const Director> director, int64_t room)
        : boxes_(std::move(boxes)), director_(std::move(director)), room_(room) {}

    int64_t examples() const override { return std::ssize(boxes_); }
    Extents shape() const override { return {room_, label_columns}; }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const override {
        const Scene scene = director_->scene(row, selection);
        std::vector<double> numbers;
        for (const Box& box : seen_in(scene)) {
            const double x = (box.left + box.right) / 2;
            numbers.insert(numbers.end(), {static_cast<double>(box.label), scene.flipped ? 1 - x : x,
                                           (box.top + box.bottom) / 2, box.width(), box.height()});
        }
        while (std::ssize(numbers) < room_ * label_columns) numbers.insert(numbers.end(), {-1, 0, 0, 0, 0});
        convert_elements({DType::F64, std::as_bytes(std::span(numbers)).data(), room_ * label_columns, 1},
                         dtype, to);
    }

private:
    /// Without those of which too little is left to tell what they are. The largest come first, if not all
    /// fit.
    std::vector<Box> seen_in(const Scene& scene) const {
        constexpr double least_share = 0.1;
        std::vector<Box> seen;
        for (const Piece& piece : scene.pieces) {
            for (const Box& box : boxes_[piece.file]) {
                const Box whole = box.placed_in(frame_of(piece, director_->canvas));
                const Box part = whole.clipped_to(whole_image);
                if (part.area() > least_share * whole.area()) seen.push_back(part);
            }
        }
        if (std::ssize(seen) > room_) std::ranges::stable_sort(seen, std::greater(), &Box::area);
        return seen;
    }

    BoxesByImage boxes_;
    std::shared_ptr<const Director> director_;
    int64_t room_;
};

/// The model's class for each of the data's. They keep their own order, unless the model knows them by name.
std::vector<int64_t> settle_classes(const BoxLabels& labels, Reading& reading) {
    const int64_t count = reading.needs.classes.value();
    const bool has_names = !labels.classes.empty();
    const Names names = has_names ? labels.classes : class_numerals(count);
    if (labels.highest_class >= std::ssize(names)) {
        throw bad_input(
            "{}: it has the class {}, but {} has {}, numbered from 0; {}", labels.place_of_highest,
            labels.highest_class, has_names ? "the list of names" : "the model", names.size(),
            has_names ? "correct it"
                      : fmt::format("correct it, or add --new-head {}", labels.highest_class + 1));
    }
    const ClassNames known = known_classes(reading);
    if (!has_names || known.names.empty() || known.names == names || known.names == class_numerals(count)) {
        if (std::ssize(names) != count) {
            throw bad_input("it has {} classes ({}), but the model has {}; train with --new-head {}",
                            names.size(), listed(names), count, names.size());
        }
        reading.settled.classes = has_names || known.names.empty() ? names : known.names;
        std::vector<int64_t> same(count);
        std::iota(same.begin(), same.end(), 0);
        return same;
    }
    return number_classes(names, [](size_t at) { return fmt::format("class {}", at); }, reading);
}

BoxesByImage settle_boxes(BoxLabels& labels, Reading& reading) {
    if (labels.highest_class < 0) throw bad_input("none of its images has a box; add some");
    const std::vector<int64_t> numbers = settle_classes(labels, reading);
    Names with_empty_boxes;
    for (size_t image = 0; image < labels.boxes.size(); ++image) {
        std::vector<Box>& boxes = labels.boxes[image];
        if (std::erase_if(boxes, [](const Box& box) { return box.area() <= 0; }) > 0)
            with_empty_boxes.push_back(labels.images.files[image]);
        for (Box& box : boxes) box.label = numbers[box.label];
        std::ranges::sort(boxes);
        boxes.erase(std::ranges::unique(boxes).begin(), boxes.end());
        reading.contents.lazy_hash = hash_of(boxes, reading.contents.lazy_hash);
        reading.contents.lazy_bytes += (boxes.capacity() + 3) * sizeof(Box);
    }
    if (!with_empty_boxes.empty())
        reading.warn("boxes with no area are left out of {}", listed(with_empty_boxes));
    return std::move(labels.boxes);
}

Augmentation augmentation_for(Reading& reading) {
    if (reading.use != DataUse::Training) return {};
    if (reading.options.augmentation.is_given) return reading.options.augmentation;
    reading.note("chose --augment crop,flip,colour,mosaic, as is usual for detect");
    return {true, true, true, true};
}

}  // namespace

void read_boxed_images(const std::filesystem::path& path, ImageSize usual_size, Reading& reading) {
    BoxLabels labels = open_box_labels(path, reading);
    const ImageInput input =
        settle_image_input(labels.images.facts, {usual_size, Framing::Letterbox}, reading);
    const Augmentation augmentation = augmentation_for(reading);
    const auto director =
        std::make_shared<const Director>(labels.images.sizes(), input.layout.size, augmentation);
    const int64_t examples = std::ssize(director->sizes);
    encode_scenes(labels.images, input, examples, std::bind_front(&Director::scene, director), reading,
                  augmentation.any());

    Letterboxes letterboxes{director->sizes};
    for (int64_t row = 0; row < examples; ++row)
        letterboxes.frames.push_back(frame_of(director->centred(row, 1, 0, 0), director->canvas));
    reading.contents.originals = std::move(letterboxes);
    if (!reading.wants_labels()) return;
    BoxesByImage boxes = settle_boxes(labels, reading);
    const int64_t room = room_for(boxes, augmentation.mosaic);
    reading.contents.lazy["labels"] = std::make_shared<Boxes>(std::move(boxes), director, room);
}

}  // namespace ortrain
