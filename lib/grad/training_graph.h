#pragma once

#include "tasks/task.h"
#include "transform/optimizer.h"

namespace ortrain {

/// How a training graph imports its model: with the shapes left symbolic.
ObjectiveOptions training_graph_options(const Task& task);

/// A task's loss and gradients as standard ONNX.
struct ExportedGraph {
    OnnxGraph graph;
    Names parameters;  ///< the initializers that a caller may override
    Names summary;     ///< what it holds, a sentence each
};
ExportedGraph export_training_graph(const Task& task, const Log& log);

/// Writes that, with the recipe that open_task() reads back. Returns its summary.
Names write_training_graph(const Task& task, const std::filesystem::path& path, const Log& log);

struct OrtOptions {
    Optimizer optimizer;
    bool output_targets = false;  ///< a step returns them after the loss
};

/// Writes the same as the files that ONNX Runtime's training API loads (ort/artifacts.h).
Names write_ort_artifacts(const Task& task, const OrtOptions& ort, const std::filesystem::path& folder,
                          const Log& log);

}  // namespace ortrain
