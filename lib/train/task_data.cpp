#include "train/task_data.h"

#include "train/class_metadata.h"
#include "train/provenance.h"
#include "train/shapes.h"
#include "train/target_signature.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

Labels labels_for(LossKind kind) {
    switch (kind) {
        case LossKind::CausalLm: return Labels::NextTokens;
        case LossKind::CrossEntropy: return Labels::Classes;
        case LossKind::BceLogits: return Labels::Binary;
        default: return Labels::Numbers;
    }
}

Labels labels_of_own_loss(const Task& task) {
    const std::vector<OnnxValue> inputs = task.needed_inputs();
    const auto labels = std::ranges::find(inputs, labels_name, &OnnxValue::name);
    if (labels == inputs.end()) return Labels::None;
    return is_float(labels->type->dtype) ? Labels::Numbers : Labels::Classes;
}

/// Where there are several heads, the labels of those under BCE.
Names binary_arrays(const Task& task) {
    const std::vector<LossKind>& losses = task.settings.losses;
    Names arrays;
    for (size_t head = 0; task.targets.size() > 1 && head < task.targets.size() && !losses.empty(); ++head) {
        if (losses[std::min(head, losses.size() - 1)] == LossKind::BceLogits)
            arrays.push_back(task.targets[head] + "_labels");
    }
    return arrays;
}

void add_label_needs(const Task& task, DataNeeds& needs) {
    const std::vector<LossKind>& losses = task.settings.losses;
    if (!task.settings.loss_output.empty()) {
        needs.labels = labels_of_own_loss(task);
    } else if (!losses.empty() && losses.front() == LossKind::CausalLm) {
        needs.labels = Labels::NextTokens;
    } else {
        const TargetSignature target = TargetSignature::of(task);
        needs.classes = target.classes;
        needs.loss_is_open = losses.empty();
        needs.labels = labels_for(losses.empty() ? target.default_loss : losses.front());
        needs.binary_arrays = binary_arrays(task);
    }
}

DataNeeds needs_of(const Task& task, const Sizes& sizes, const DataOptions& options, bool with_labels) {
    DataNeeds needs{.inputs = open_examples(task, sizes),
                    .token_limit = [&](int64_t enough) { return token_limit(task, sizes, enough); }};
    add_label_needs(task, needs);
    if (!with_labels) {
        needs.labels = Labels::None;
        needs.binary_arrays.clear();
    }
    if (options.as_version_1) return needs;
    needs.files = ModelFiles(task.path);
    // Another head, or one that was trained since, no longer has the published classes.
    if (!task.settings.new_head && !is_trained(task.model))
        needs.class_names =
            published_classes(task.model, needs.files, needs.classes == 1 ? 2 : needs.classes);
    return needs;
}

}  // namespace

Dataset read_for(const Task& task, const Sizes& sizes, const std::filesystem::path& path, DataUse use,
                 const DataOptions& options, const Log& log, bool with_labels) {
    Dataset data = read_dataset(path, use, options, needs_of(task, sizes, options, with_labels));
    for (const std::string& note : data.notes()) log.note(note);
    for (const std::string& warning : data.warnings()) log.warn(warning);
    return data;
}

}  // namespace ortrain
