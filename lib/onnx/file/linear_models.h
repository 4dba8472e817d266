#pragma once

#include "onnx/onnx_graph.h"

/// LinearClassifier and LinearRegressor keep their weights in attributes. A decoded node also reads them as
/// inputs, from initializers that only the decoded graph has, so that they are weights like any other.
namespace ortrain {

inline bool is_linear_model(std::string_view op_type) {
    return op_type == "LinearClassifier" || op_type == "LinearRegressor";
}

struct LinearWeight {
    std::string attribute;
    Tensor value;
};

/// The coefficients, with a row for each output, and the intercepts if it has any. Of two classes whose
/// scores are each other's negation, as scikit-learn's are, only the second has a row. None where they do not
/// fit.
std::vector<LinearWeight> linear_weights_of(const OnnxNode& node);

/// The numbers for an attribute that had `count` of them.
std::vector<float> attribute_numbers(const Tensor& weight, int64_t count);

/// Home::name, for a weight of the node with that first output.
inline std::string home_of_attribute(const std::string& output, const std::string& attribute) {
    return output + "/" + attribute;
}

}  // namespace ortrain
