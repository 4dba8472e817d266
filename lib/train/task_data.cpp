#include "train/task_data.h"

#include "train/shapes.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

/// The extent of the first target's class axis, as far as the file declares it. Importing would tell, but
/// needs the shapes that the data is about to decide.
std::optional<int64_t> declared_classes(const Task& task) {
    if (task.settings.new_head) return task.settings.new_head;
    const std::vector<OnnxValue>& outputs = task.model.graph().outputs;
    const auto output = std::ranges::find(outputs, task.targets.front(), &OnnxValue::name);
    if (output == outputs.end() || !output->type) return std::nullopt;
    const Shape& shape = output->type->shape;
    const int64_t rank = std::ssize(shape);
    if (rank < 2) return 1;
    const int64_t axis = task.settings.class_axis.value_or(default_class_axis(static_cast<int>(rank)));
    if (axis < -rank || axis >= rank) return std::nullopt;
    const Dim& classes = shape[(axis + rank) % rank];
    return classes.is_constant() ? std::optional(classes.constant()) : std::nullopt;
}

bool ends_in_sigmoid(const Task& task) {
    return std::ranges::any_of(task.model.graph().nodes, [&](const OnnxNode& node) {
        return node.op_type == "Sigmoid" && node.outputs == Names{task.targets.front()};
    });
}

Labels labels_of(const Task& task, std::optional<int64_t> classes) {
    if (!task.settings.loss_output.empty()) {
        const std::vector<OnnxValue> inputs = task.needed_inputs();
        const auto labels = std::ranges::find(inputs, labels_name, &OnnxValue::name);
        if (labels == inputs.end()) return Labels::None;
        return is_float(labels->type->dtype) ? Labels::Numbers : Labels::Classes;
    }
    if (task.settings.losses.empty())
        return classes == 1 || ends_in_sigmoid(task) ? Labels::Numbers : Labels::Classes;
    const LossKind kind = task.settings.losses.front();
    if (kind == LossKind::CausalLm) return Labels::NextTokens;
    return kind == LossKind::CrossEntropy ? Labels::Classes : Labels::Numbers;
}

}  // namespace

Dataset read_for(const Task& task, const Sizes& sizes, const std::filesystem::path& path, DataUse use,
                 const DataOptions& options, const Log& log, bool with_labels) {
    constexpr int64_t usual_most_tokens = 512;
    DataNeeds needs{.inputs = open_examples(task, sizes), .files = ModelFiles(task.path)};
    if (task.settings.loss_output.empty()) needs.classes = declared_classes(task);
    needs.labels = with_labels ? labels_of(task, needs.classes) : Labels::None;
    if (holds_text(options))
        needs.longest = token_limit(task, sizes, options.max_length.value_or(usual_most_tokens));

    Dataset data = read_dataset(path, use, options, needs);
    for (const std::string& note : data.notes()) log.note(note);
    for (const std::string& warning : data.warnings()) log.warn(warning);
    return data;
}

}  // namespace ortrain
