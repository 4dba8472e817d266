#pragma once

#include "data/encoders/image_encoder.h"
#include "tasks/task.h"

/// What the tasks on whole images share.
namespace ortrain {

/// An Error unless the model has one input, and the settings one target and no loss of its own.
void check_one_input_and_output(const ModelSetup& setup, std::string_view task);

/// Whether the model takes images, and its target has a height and a width too, as far as the file says.
bool maps_images(const ModelSetup& setup);

/// The model's output for a batch of examples with that shape.
Value output_for(Graph& graph, const ModelSetup& setup, const Extents& example);

/// The batch of images that the model has read.
struct ImageBatch {
    Dim height;
    Dim width;
    bool has_channels_last = false;

    static ImageBatch of(const Shape& shape);
};

/// As the example is called, with .png for its ending, within the folder.
void write_png(const std::filesystem::path& folder, const Dataset& data, int64_t row, std::string_view png);

}  // namespace ortrain
