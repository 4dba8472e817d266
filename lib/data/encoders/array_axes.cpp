#include "data/encoders/array_axes.h"

#include <cstring>

namespace ortrain {
namespace {

void drop_set_inputs(Reading& reading) {
    for (const auto& [name, number] : reading.needs.set_inputs) {
        const auto array = reading.contents.arrays.extract(name);
        for (int64_t i = 0; array && i < array.mapped().size(); ++i) {
            const double held = array.mapped().number(i);
            if (static_cast<float>(held) == static_cast<float>(number)) continue;
            throw bad_input(
                "array '{}' holds {}, but that input is set to {} for the whole run; make them agree", name,
                held, number);
        }
    }
}

Tensor with_axis_first(const Tensor& array, int axis) {
    Extents shape = array.shape();
    const int64_t outer = element_count(std::span(shape).first(axis));
    const int64_t examples = shape[axis];
    const int64_t bytes = element_count(std::span(shape).subspan(axis + 1)) * size_of(array.dtype());
    std::rotate(shape.begin(), shape.begin() + axis, shape.begin() + axis + 1);
    Tensor moved(array.dtype(), shape);
    for (int64_t piece = 0; piece < outer * examples; ++piece) {
        std::memcpy(&moved.bytes()[(piece % examples * outer + piece / examples) * bytes],
                    &array.bytes()[piece * bytes], bytes);
    }
    return moved;
}

/// Arrays that already have an axis more than their inputs hold several graphs of one size.
void make_one_example(Reading& reading) {
    Arrays& arrays = reading.contents.arrays;
    for (const FieldSpec& input : reading.needs.inputs) {
        if (arrays.contains(input.name) && arrays.at(input.name).rank() > std::ssize(input.shape)) return;
    }
    for (auto& [name, array] : arrays) {
        Extents shape = array.shape();
        shape.insert(shape.begin(), 1);
        array = array.reshaped(shape);
    }
    reading.contents.notes.emplace_back(
        "the model takes a list of edges, so the arrays are one graph, and each step takes all of it");
}

}  // namespace

void put_examples_first(Reading& reading) {
    drop_set_inputs(reading);
    for (const auto& [name, axis] : reading.needs.example_axes) {
        if (axis < 0) return make_one_example(reading);
        const auto array = reading.contents.arrays.find(name);
        if (array == reading.contents.arrays.end() || array->second.rank() <= axis ||
            array->second.size() == 0)
            continue;
        array->second = with_axis_first(array->second, axis);
        reading.contents.notes.push_back(fmt::format("array '{}' has its examples on axis {}", name, axis));
    }
}

}  // namespace ortrain
