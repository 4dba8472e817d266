#include "tasks/image_task.h"

#include "base/files.h"

namespace ortrain {

void check_one_input_and_output(const ModelSetup& setup, std::string_view task) {
    if (!setup.settings.loss_output.empty() || setup.targets.size() > 1)
        throw bad_input(
            "--task {} takes one output; leave out --loss-output, and give --target and --loss once at most",
            task);
    if (const std::vector<OnnxValue> inputs = setup.needed_inputs();
        inputs.size() != 1 || inputs.front().type->shape.size() < 3)
        throw bad_input("{} does not take just a batch of images, which {} needs; choose another --task",
                        setup.path.string(), task);
}

bool maps_images(const ModelSetup& setup) {
    const OnnxGraph& graph = setup.model.graph();
    const auto output = std::ranges::find(graph.outputs, setup.targets.front(), &OnnxValue::name);
    const auto is_spatial = [](const OnnxValue& value) {
        return value.type && value.type->shape.size() == 4 &&
               std::count_if(value.type->shape.begin() + 1, value.type->shape.end(),
                             [](const Dim& dim) { return dim != 1; }) > 1;
    };
    return graph.inputs.size() == 1 && is_spatial(graph.inputs.front()) && output != graph.outputs.end() &&
           is_spatial(*output);
}

Value output_for(Graph& graph, const ModelSetup& setup, const Extents& example) {
    const OnnxValue input = setup.needed_inputs().front();
    const Dim declared = input.type->shape.front();
    Shape shape = to_shape(example);
    shape.insert(shape.begin(),
                 declared.is_constant() ? declared : 2);  // some models squeeze a batch of one away
    try {
        return setup.module().call(graph, {{{input.name, shape}}, true}).outputs.front().value;
    } catch (const Error& error) {
        throw error.within(fmt::format("for images of {}, {}", format_extents(example), setup.path.string()));
    }
}

ImageBatch ImageBatch::of(const Shape& shape) {
    const auto is_channels = [](const Dim& dim) { return dim == 1 || dim == 3; };
    if (shape.size() == 4 && !is_channels(shape[1]) && is_channels(shape[3]))
        return {shape[1], shape[2], true};
    return {shape[shape.size() - 2], shape.back()};
}

void write_png(const std::filesystem::path& folder, const Dataset& data, int64_t row, std::string_view png) {
    const std::filesystem::path name = data.example_name(row);
    // A list of images may name one anywhere, but its result stays within the folder.
    std::filesystem::path path = folder;
    for (const std::filesystem::path& part : name.relative_path()) path /= part == ".." ? "_" : part;
    path.replace_extension(".png");
    while (exists(path)) path += ".png";  // after 1.jpg, for 1.png
    create_directories(path.parent_path());
    AtomicFile file(path);
    file.write(png);
    file.commit();
}

}  // namespace ortrain
