#include "model/signature.h"

#include "losses/head.h"

namespace ortrain {
namespace {

/// Nothing where --class-axis is none of the shape's, which the objective will say.
std::optional<int> class_axis_of(const Shape& shape, const Settings& settings) {
    const auto rank = static_cast<int>(shape.size());
    if (!settings.class_axis) return default_class_axis(rank);
    const int64_t axis = *settings.class_axis;
    return axis >= -rank && axis < rank ? std::optional<int>((axis + rank) % rank) : std::nullopt;
}

std::optional<int64_t> classes_in(const Shape& shape, const Settings& settings) {
    if (shape.size() < 2) return 1;
    const std::optional<int> axis = class_axis_of(shape, settings);
    return axis && shape[*axis].is_constant() ? std::optional(shape[*axis].constant()) : std::nullopt;
}

std::optional<int64_t> declared_classes(const ModelSetup& setup) {
    if (setup.settings.new_head) return setup.settings.new_head;
    const std::vector<OnnxValue>& outputs = setup.model.graph().outputs;
    const auto output = std::ranges::find(outputs, setup.targets.front(), &OnnxValue::name);
    return output != outputs.end() && output->type ? classes_in(output->type->shape, setup.settings)
                                                   : std::nullopt;
}

/// No value where the import needs the shapes that the data is about to decide.
Value imported_target(Graph& graph, const ModelSetup& setup) {
    try {
        return setup.module().call(graph, {}).outputs.front().value;
    } catch (const Error&) {
        return {};
    }
}

}  // namespace

Signature Signature::of(const ModelSetup& setup) {
    Signature signature{declared_classes(setup)};
    if (signature.classes == 1) signature.default_loss = &mse_loss;
    if (signature.classes && !setup.settings.losses.empty()) return signature;
    Graph graph;
    const Value target = imported_target(graph, setup);
    if (!target) return signature;
    Settings settings = setup.settings;
    if (!settings.class_axis && target.rank() > 2) settings.class_axis = default_class_axis(target);
    if (const auto classes = classes_in(target.shape(), settings)) signature.classes = classes;
    if (const std::optional<int> axis = class_axis_of(target.shape(), settings))
        signature.default_loss = &ortrain::default_loss(target, *axis);
    if (signature.classes == 1 && signature.default_loss == &cross_entropy_loss)  // a symbol hid the 1
        signature.default_loss = &mse_loss;
    return signature;
}

}  // namespace ortrain
