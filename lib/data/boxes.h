#pragma once

#include <compare>
#include <span>

#include "formats/image_raster.h"

namespace ortrain {

/// An object in an image. Its sides are fractions of the image's width and height.
struct Box {
    int64_t label = 0;
    double left = 0;
    double top = 0;
    double right = 0;
    double bottom = 0;
    double probability = 1;

    double width() const { return right - left; }
    double height() const { return bottom - top; }
    double area() const { return width() * height(); }

    /// Where it lies once its image fills just that frame, and the other way round.
    Box placed_in(const Box& frame) const;
    Box relative_to(const Box& frame) const;

    /// It may be left with no area.
    Box clipped_to(const Box& frame) const;

    auto operator<=>(const Box&) const = default;
};

constexpr Box whole_image{.right = 1, .bottom = 1};

/// The intersection over the union.
double overlap(const Box& a, const Box& b);

/// Labels have a row for each box, as YOLO's files do: the class, then the centre's x and y, the width and
/// the height. A class below zero pads them.
constexpr int64_t label_columns = 5;
std::vector<Box> boxes_in_labels(std::span<const float> rows);

/// Candidates have the probability after those, and come with the likeliest first.
constexpr int64_t candidate_columns = 6;

/// Non-maximum suppression: the candidates that overlap no likelier one of their class by much.
std::vector<Box> detections_among(std::span<const float> candidates, double least_probability);

/// For each detection, whether it is right. The likeliest come first, and each takes the object of its class
/// that is still free and that it overlaps most, if by at least so much.
std::vector<bool> hits_among(std::span<const Box> detections, std::span<const Box> objects,
                             double least_overlap);

/// The originals of images with boxes.
struct Letterboxes {
    std::vector<ImageSize> sizes;
    std::vector<Box> frames;  ///< where each lies in its example
};

}  // namespace ortrain
