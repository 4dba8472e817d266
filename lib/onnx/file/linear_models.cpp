#include "onnx/file/linear_models.h"

#include <algorithm>

namespace ortrain {
namespace {

template <class T>
T attribute_of(const OnnxNode& node, std::string_view name, const T& fallback = {}) {
    const auto found = node.attributes.find(name);
    const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value ? *value : fallback;
}

bool is_mirrored(std::span<const double> numbers) {
    const size_t half = numbers.size() / 2;
    return std::ranges::equal(numbers.first(half), numbers.subspan(half), {}, std::negate());
}

}  // namespace

std::vector<LinearWeight> linear_weights_of(const OnnxNode& node) {
    using Numbers = std::vector<double>;
    if (node.domain != "ai.onnx.ml" || !is_linear_model(node.op_type)) return {};
    const bool classifies = node.op_type == "LinearClassifier";
    auto coefficients = attribute_of<Numbers>(node, "coefficients");
    auto intercepts = attribute_of<Numbers>(node, "intercepts");
    int64_t rows = classifies
                       ? std::ssize(attribute_of<Extents>(node, "classlabels_ints")) +
                             std::ssize(attribute_of<std::vector<std::string>>(node, "classlabels_strings"))
                       : attribute_of<int64_t>(node, "targets", 1);
    if (rows < 1 || coefficients.empty() || std::ssize(coefficients) % rows != 0 ||
        (!intercepts.empty() && std::ssize(intercepts) != rows))
        return {};
    if (classifies && rows == 2 && is_mirrored(coefficients) && is_mirrored(intercepts)) {
        rows = 1;
        for (Numbers* both : {&coefficients, &intercepts})
            both->erase(both->begin(), both->begin() + std::ssize(*both) / 2);
    }
    std::vector<LinearWeight> weights{
        {"coefficients", Tensor::of({rows, std::ssize(coefficients) / rows}, coefficients).cast(DType::F32)}};
    if (!intercepts.empty())
        weights.push_back({"intercepts", Tensor::of({rows}, intercepts).cast(DType::F32)});
    return weights;
}

std::vector<float> attribute_numbers(const Tensor& weight, int64_t count) {
    std::vector<float> numbers;
    for (int64_t i = weight.size() - count; i < weight.size(); ++i)
        numbers.push_back(static_cast<float>(i < 0 ? -weight.number(i + weight.size()) : weight.number(i)));
    return numbers;
}

}  // namespace ortrain
