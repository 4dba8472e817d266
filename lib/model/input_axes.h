#pragma once

#include "onnx/import.h"

namespace ortrain {

/// The inputs that do not have their examples on axis 0, as ImportOptions has them.
///
/// A recurrent state has them on a later axis. In a model that takes a list of edges no input has any: the
/// nodes cannot be shuffled or parted, so the whole graph is one example.
std::map<std::string, int> example_axes_of(const std::vector<OnnxValue>& inputs);

/// An input's sizes with its examples first.
template <class Size>
std::vector<Size> examples_first(std::vector<Size> sizes, int axis) {
    if (axis == no_example_axis) {
        sizes.insert(sizes.begin(), Size{1});
    } else {
        std::rotate(sizes.begin(), sizes.begin() + axis, sizes.begin() + axis + 1);
    }
    return sizes;
}

}  // namespace ortrain
