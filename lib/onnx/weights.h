#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/onnx_graph.h"

namespace ortrain {

/// A stored tensor of a model, and what it is for.
struct Weight {
    enum class Role : uint8_t {
        Parameter,  ///< trained unless the user says otherwise
        Statistic,  ///< a batch norm's running mean or variance
        Constant,   ///< an epsilon, a mask, a table: left alone unless the user names it
    };

    /// A tied weight is a second copy of another, and takes its value from that one.
    struct Tie {
        std::string to;
        bool transposed = false;
    };

    std::string name;            ///< its initializer's
    std::string recovered_name;  ///< what the framework called it, where the exporter renamed it; or empty
    Tensor value;
    Role role = Role::Parameter;
    std::string reason;  ///< for the role, in a few words
    std::optional<Tie> tie;
};

}  // namespace ortrain
