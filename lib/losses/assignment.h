#pragma once

#include "graph/graph.h"

/// Which of a dense detector's anchors are to find which object. All is measured in pixels.
namespace ortrain {

struct Corners {
    Value left;
    Value top;
    Value right;
    Value bottom;

    template <class Function>
    Corners map(const Function& function) const {
        return {function(left), function(top), function(right), function(bottom)};
    }
};

/// The intersection over the union, less penalties for the distance of the centres and for unlike proportions
/// (Zheng et al., 2020).
Value complete_iou(const Corners& a, const Corners& b);

/// Each is [1, anchors].
struct Anchors {
    Value x;
    Value y;
    Value stride;
};

/// Each is [batch, objects], and floats. A class below zero pads them.
struct Objects {
    Value classes;
    Corners boxes;
};

/// An object for each anchor, [batch, anchors].
struct Assignment : Objects {
    Value quality;  ///< the probability that its class is to get. Zero for the background
};

/// Task-aligned assignment (Feng et al., 2021): each object takes the ten anchors within it that are best at
/// its class and its box together. The logits are [batch, anchors, classes]. No gradient passes.
Assignment assign(const Objects& objects, const Anchors& anchors, Value class_logits,
                  const Corners& predicted);

/// [classes' shape..., count], with zeros for a class below zero.
Value one_hot_rows(Value classes, const Dim& count);

}  // namespace ortrain
