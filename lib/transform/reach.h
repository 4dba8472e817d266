#pragma once

#include <vector>

#include "base/sizes.h"

namespace ortrain {

/// The latest token that each element of a tensor depends on, as a lower bound that is cheap to hold: the
/// element at (i, j, ...) reaches at least max(floor, along(0)[i], along(1)[j], ...).
class Reach {
public:
    using Positions = std::vector<int>;

    /// Of an element that depends on no token.
    static constexpr int none = -1;

    Reach() = default;
    explicit Reach(int floor) : floor_(floor) {}

    /// The best such bound on a position for each element of that shape, in row-major order.
    static Reach of(const Positions& elements, const Extents& shape);

    bool is_none() const { return floor_ == none && axes_.empty(); }
    int floor() const { return floor_; }

    /// How many axes it changes along.
    int varying_axes() const { return static_cast<int>(axes_.size()); }
    bool varies_along(int axis) const;

    /// What all elements at each index of the axis reach.
    Positions along(int axis, int64_t extent) const;

    /// Raises the bound to `positions` along the axis, or to another bound.
    void raise(int axis, Positions positions);
    void raise(const Reach& other);

    /// Forgets how it changes along the axis.
    Reach without(int axis) const;

    /// With a floor no higher than this, for a tensor that gains elements which reach less.
    Reach lowered_to(int floor) const;

    /// With each axis renumbered.
    template <class Renumber>
    Reach moved(const Renumber& renumber) const {
        Reach result(floor_);
        for (const auto& [axis, positions] : axes_) result.raise(renumber(axis), positions);
        return result;
    }

    Reach reshaped(const Extents& from, const Extents& to) const;

    /// A bound that holds for an element of either tensor.
    friend Reach either(const Reach& a, const Reach& b);

private:
    int floor_ = none;
    std::vector<std::pair<int, Positions>> axes_;
};

}  // namespace ortrain
