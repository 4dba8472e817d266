#include "data/boxes.h"

#include <algorithm>

namespace ortrain {
namespace {

Box box_in(const float* row) {
    const double x = row[1];
    const double y = row[2];
    return {static_cast<int64_t>(std::min(row[0], 1e9F)), x - row[3] / 2, y - row[4] / 2, x + row[3] / 2,
            y + row[4] / 2};
}

}  // namespace

Box Box::placed_in(const Box& frame) const {
    const auto x = [&](double at) { return frame.left + at * frame.width(); };
    const auto y = [&](double at) { return frame.top + at * frame.height(); };
    return {label, x(left), y(top), x(right), y(bottom), probability};
}

Box Box::relative_to(const Box& frame) const {
    const auto x = [&](double at) { return (at - frame.left) / frame.width(); };
    const auto y = [&](double at) { return (at - frame.top) / frame.height(); };
    return {label, x(left), y(top), x(right), y(bottom), probability};
}

Box Box::clipped_to(const Box& frame) const {
    const auto x = [&](double at) { return std::min(std::max(at, frame.left), frame.right); };
    const auto y = [&](double at) { return std::min(std::max(at, frame.top), frame.bottom); };
    return {label, x(left), y(top), x(right), y(bottom), probability};
}

double overlap(const Box& a, const Box& b) {
    const double shared = a.clipped_to(b).area();
    return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

std::vector<Box> boxes_in_labels(std::span<const float> rows) {
    std::vector<Box> boxes;
    for (size_t at = 0; at < rows.size(); at += label_columns) {
        if (rows[at] >= 0) boxes.push_back(box_in(&rows[at]));
    }
    return boxes;
}

std::vector<Box> detections_among(std::span<const float> candidates, double least_probability) {
    constexpr double most_overlap = 0.7;
    constexpr size_t most_detections = 300;
    std::vector<Box> kept;
    for (size_t at = 0; at < candidates.size() && kept.size() < most_detections; at += candidate_columns) {
        Box box = box_in(&candidates[at]);
        box.probability = candidates[at + label_columns];
        const auto hides = [&](const Box& other) {
            return other.label == box.label && overlap(other, box) > most_overlap;
        };
        if (box.probability > least_probability && std::ranges::none_of(kept, hides)) kept.push_back(box);
    }
    return kept;
}

std::vector<bool> hits_among(std::span<const Box> detections, std::span<const Box> objects,
                             double least_overlap) {
    std::vector<Box> free(objects.begin(), objects.end());
    std::vector<bool> hits;
    for (const Box& detection : detections) {
        const auto fit = [&](const Box& object) {
            return object.label == detection.label ? overlap(detection, object) : 0;
        };
        const auto best = std::ranges::max_element(free, {}, fit);
        hits.push_back(best != free.end() && fit(*best) >= least_overlap);
        if (hits.back()) free.erase(best);
    }
    return hits;
}

}  // namespace ortrain
