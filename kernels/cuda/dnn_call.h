#pragma once

#include "kernels/cuda/dnn_graph.h"

namespace ortrain::cuda {

/// 91500 stands for 9.15.0.
size_t dnn_version(Device& device);

/// A graph on the first of cuDNN's engines that suits it: one that gives the same bits each time, rounds no
/// more than the operands' type asks for, and fits the workspace. The library is loaded at the first
/// question.
class DnnCall {
public:
    DnnCall(Device& device, std::function<void(DnnGraph&)> build, View workspace)
        : device_(device), build_(std::move(build)), workspace_(std::move(workspace)) {}

    bool has_engine();
    void run(const Addresses& at);

    struct Plan {
        Descriptor descriptor;  ///< on a dry Device, only the engine's configuration
        bool uses_tensor_cores;
    };

private:
    Device& device_;
    std::function<void(DnnGraph&)> build_;  ///< until it has been called
    View workspace_;
    std::vector<DnnGraph::Binding> bindings_;
    std::optional<Plan> plan_;
};

}  // namespace ortrain::cuda
