#pragma once

#include <array>

#include "data/boxes.h"
#include "data/dataset.h"
#include "data/field.h"

/// What a task shows of its answers, for people who would rather see than read. It says what to draw, and
/// lib/report draws it.
namespace ortrain {

using Colour = std::array<uint8_t, 3>;

struct Picture {
    /// A large image is reduced.
    Picture(const Raster8& image, std::string caption);

    struct Outline {
        Box box;
        std::string label;
    };

    Raster8 image;
    std::string caption;
    std::vector<Outline> outlines;  ///< each in the colour of its class
};

/// One series: what the model saw of it, what followed, and what the model expected.
struct ForecastPlot {
    std::string title;
    std::vector<double> past;
    std::vector<double> actual;
    std::vector<double> forecast;
};

/// Of one example. Another kind of view is a member here, and its markup in report/gallery.cpp.
struct Illustration {
    std::string verdict;  ///< a few words on how well the model did
    std::vector<Picture> pictures;
    std::vector<std::pair<std::string, Colour>> legend;
    std::vector<ForecastPlot> plots;
};

/// One labelled example, with the model's first answer as `predict` has it.
struct Answered {
    const Dataset& data;
    std::span<const Field> fields;  ///< the inputs', and last the labels'
    int64_t row = 0;
    Tensor answer;

    Tensor example_of(const Field& field) const;
    Tensor labels() const { return example_of(fields.back()); }

    /// The first input as the model sees it, before it is normalized.
    Raster8 image() const;

    /// Its name, or else its number.
    std::string class_name(int64_t number) const;
};

struct Illustrator {
    /// Whether it can draw examples that have these fields.
    bool (*applies)(const Dataset&, std::span<const Field>) = nullptr;

    /// Zero where there is no mistake. Only the order of the others matters.
    double (*error)(const Answered&) = nullptr;

    Illustration (*draw)(const Answered&) = nullptr;
};

/// Whether the fields are images and their labels.
bool are_labelled_images(const Dataset& data, std::span<const Field> fields);

/// Those of neighbouring numbers are far apart.
Colour colour_of_class(int64_t number);

/// For images that have one class each.
extern const Illustrator class_illustrator;

}  // namespace ortrain
