#include "transform/reach.h"

#include <algorithm>
#include <climits>
#include <span>

namespace ortrain {
namespace {

/// The elements that the axes from each one on span, and then 1.
Extents spans_of(const Extents& shape) {
    Extents spans(shape.size() + 1, 1);
    for (size_t axis = shape.size(); axis-- > 0;) spans[axis] = spans[axis + 1] * shape[axis];
    return spans;
}

}  // namespace

Reach Reach::of(const Positions& elements, const Extents& shape) {
    if (elements.empty()) return {};
    Reach reach(std::ranges::min(elements));
    const Extents spans = spans_of(shape);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis] == 1) continue;
        Positions least(shape[axis], INT_MAX);
        for (int64_t i = 0; i < std::ssize(elements); ++i) {
            int& bound = least[i / spans[axis + 1] % shape[axis]];
            bound = std::min(bound, elements[i]);
        }
        reach.raise(axis, std::move(least));
    }
    return reach;
}

bool Reach::varies_along(int axis) const {
    return std::ranges::count(axes_, axis, &std::pair<int, Positions>::first) > 0;
}

Reach::Positions Reach::along(int axis, int64_t extent) const {
    const auto found = std::ranges::find(axes_, axis, &std::pair<int, Positions>::first);
    Positions positions = found == axes_.end() ? Positions(extent, none) : found->second;
    for (int& position : positions) position = std::max(position, floor_);
    return positions;
}

void Reach::raise(int axis, Positions positions) {
    if (positions.empty()) return;
    std::ranges::transform(positions, along(axis, std::ssize(positions)), positions.begin(),
                           std::ranges::max);
    floor_ = std::ranges::min(positions);
    std::erase_if(axes_, [&](const auto& entry) { return entry.first == axis; });
    axes_.emplace_back(axis, std::move(positions));
    std::erase_if(axes_, [&](const auto& entry) { return std::ranges::max(entry.second) <= floor_; });
}

void Reach::raise(const Reach& other) {
    floor_ = std::max(floor_, other.floor_);
    std::erase_if(axes_, [&](const auto& entry) { return std::ranges::max(entry.second) <= floor_; });
    for (const auto& [axis, positions] : other.axes_) raise(axis, positions);
}

Reach Reach::without(int axis) const {
    Reach result = *this;
    std::erase_if(result.axes_, [&](const auto& entry) { return entry.first == axis; });
    return result;
}

Reach Reach::lowered_to(int floor) const {
    Reach result = *this;
    result.floor_ = std::min(floor_, floor);
    return result;
}

/// Each axis concerns only the smallest run of axes that has the same elements in both shapes.
Reach Reach::reshaped(const Extents& from, const Extents& to) const {
    const Extents old_spans = spans_of(from);
    const Extents new_spans = spans_of(to);
    const auto is_shared = [&](int64_t span) { return std::ranges::count(new_spans, span) > 0; };
    Reach result(floor_);
    for (const auto& [axis, positions] : axes_) {
        int first = axis;
        int last = axis + 1;
        while (!is_shared(old_spans[first])) --first;
        while (!is_shared(old_spans[last])) ++last;
        const int64_t outer = old_spans[first];
        const int64_t inner = old_spans[last];

        Extents run(to.size(), 1);
        for (size_t i = 0; i < to.size(); ++i) {
            if (new_spans[i] <= outer && new_spans[i + 1] >= inner) run[i] = to[i];
        }
        Positions elements(outer / inner);
        for (int64_t i = 0; i < std::ssize(elements); ++i)
            elements[i] = positions[i * inner / old_spans[axis + 1] % from[axis]];
        result.raise(of(elements, run));
    }
    return result;
}

Reach either(const Reach& a, const Reach& b) {
    Reach result(std::min(a.floor_, b.floor_));
    for (const auto& [axis, positions] : a.axes_) {
        Reach::Positions least = b.along(axis, std::ssize(positions));
        std::ranges::transform(least, a.along(axis, std::ssize(positions)), least.begin(), std::ranges::min);
        result.raise(axis, std::move(least));
    }
    return result;
}

}  // namespace ortrain
