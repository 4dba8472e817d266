#include "model/pretrained.h"

#include <cmath>
#include <numeric>

#include "model/edits.h"
#include "onnx/edits/layers.h"

namespace ortrain {
namespace {

using Row = std::vector<double>;

constexpr int64_t most_tensors = 24;
constexpr int64_t most_rows = 64;
constexpr int64_t most_columns = 512;
constexpr double beyond_chance = 5;  ///< in standard errors

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

bool is_matrix(const Tensor& tensor) {
    return std::ranges::count_if(tensor.shape(), [](int64_t extent) { return extent > 1; }) > 1;
}

/// Evenly spaced ones.
std::vector<Tensor> some_of(const std::vector<Tensor>& tensors) {
    const int64_t count = std::min(std::ssize(tensors), most_tensors);
    std::vector<Tensor> some(count);
    for (int64_t i = 0; i < count; ++i) some[i] = tensors[i * std::ssize(tensors) / count];
    return some;
}

/// The starts of evenly spaced rows. A row is all that lies behind the first axis that is longer than 1.
std::vector<Row> sample_rows(const Tensor& tensor) {
    const auto axis = std::ranges::find_if(tensor.shape(), [](int64_t extent) { return extent > 1; });
    const int64_t height = axis == tensor.shape().end() ? 1 : *axis;
    const int64_t width = tensor.size() / height;
    std::vector<Row> rows(std::min(height, most_rows), Row(std::min(width, most_columns)));
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const int64_t start = i * height / std::ssize(rows) * width;
        for (int64_t j = 0; j < std::ssize(rows[i]); ++j) rows[i][j] = tensor.number(start + j);
        if (i % 8 == 7) tensor.evict();
    }
    tensor.evict();
    return rows;
}

/// Centred and of length 1. Constant rows have no direction, and are left out.
std::vector<Row> directions_of(std::vector<Row> rows) {
    for (Row& row : rows) {
        const double mean = std::reduce(row.begin(), row.end()) / std::ssize(row);
        for (double& element : row) element -= mean;
    }
    std::erase_if(rows, [](const Row& row) { return !std::isnormal(dot(row, row)); });
    for (Row& row : rows) {
        const double length = std::sqrt(dot(row, row));
        for (double& element : row) element /= length;
    }
    return rows;
}

/// By how many standard errors the rows' squared cosines pass those of random directions, which in n
/// dimensions have the mean 1 / n and a variance under 2 / n^2. Nothing where the rows are too few to tell.
std::optional<double> alignment_of(const Tensor& matrix) {
    const std::vector<Row> rows = directions_of(sample_rows(matrix));
    if (rows.size() < 3 || rows.front().size() < 4) return std::nullopt;
    const auto dimensions = static_cast<double>(rows.front().size() - 1);
    double excess = 0;
    double pairs = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
        for (size_t j = 0; j < i; ++j, ++pairs) excess += dimensions * std::pow(dot(rows[i], rows[j]), 2) - 1;
    }
    return excess / std::sqrt(2 * pairs);
}

/// Nobody quantizes a model before training it.
bool is_quantized(const OnnxGraph& graph) {
    return std::ranges::any_of(graph.initializers,
                               [](const auto& named) {
                                   const Tensor& tensor = named.second;
                                   return (tensor.dtype() == DType::I8 || tensor.dtype() == DType::U8) &&
                                          is_matrix(tensor);
                               }) &&
           std::ranges::any_of(graph.nodes, [](const OnnxNode& node) {
               return node.op_type == "DequantizeLinear" || node.op_type == "MatMulNBits";
           });
}

struct LastLayer {
    Layer layer;
    std::optional<Trail> bias;
};

/// The linear layer that an output is made of.
std::optional<LastLayer> last_layer(const std::string& output, const Layers& layers) {
    std::optional<Layer> layer;
    std::optional<Trail> bias;
    for (const std::string& value : layers.tail_of(output)) {
        const OnnxNode& node = *layers.flow().producer(value);
        layer = layers.as_product(node);
        if (node.op_type == "Gemm" && has_input(node, 2)) bias = layers.trace(node.inputs[2]);
        if (node.op_type == "Add" && node.inputs.size() == 2)
            bias = layers.trace(node.inputs[layers.flow().varies(node.inputs[0]) ? 1 : 0]);
    }
    return layer ? std::optional(LastLayer{*layer, bias}) : std::nullopt;
}

bool is_own_parameter(const Trail& trail, const Model& model) {
    return std::ranges::any_of(model.weights(), [&](const Weight& weight) {
        return weight.name == trail.name() && weight.role == Weight::Role::Parameter && !weight.tie;
    });
}

double largest_of(const Tensor& tensor) {
    double largest = 0;
    for (const Row& row : sample_rows(tensor)) {
        for (const double element : row) largest = std::max(largest, std::abs(element));
    }
    return largest;
}

/// Whether its elements have the spread that transformers draws them with, as far as so many can tell.
bool has_initial_spread(const Tensor& tensor) {
    constexpr double variance = 0.02 * 0.02;
    double squares = 0;
    double count = 0;
    for (const Row& row : sample_rows(tensor)) {
        squares += dot(row, row);
        count += std::ssize(row);
    }
    return count >= 100 && std::abs(squares / variance - count) < 3 * std::sqrt(2 * count);
}

/// transformers and Keras start a bias at zero. PyTorch draws it and the weight from within a bound, which
/// some of the weights pass with the first steps.
bool is_as_initialised(const LastLayer& last) {
    const Trail& weight = last.layer.weight;
    if (weight.quantized || weight.shared || alignment_of(weight.stored) > beyond_chance) return false;
    // PyTorch's exporter drops a bias of zeros, and the classifiers of decoders never have one.
    if (!last.bias) return has_initial_spread(weight.stored);
    const double bound = 1 / std::sqrt(static_cast<double>(last.layer.inputs));
    const double largest = largest_of(weight.stored) / bound;
    const double bias = largest_of(last.bias->stored);
    return bias == 0 || (bias <= bound && largest > 0.98 && largest <= 1 + 1e-6);
}

}  // namespace

std::optional<NewHead> head_to_learn(const Model& model, const Names& targets) {
    if (const NewHead* head = model.new_head()) return *head;
    if (targets.empty()) return std::nullopt;
    const Layers layers(model.graph());
    const std::optional<LastLayer> last = last_layer(targets.front(), layers);
    if (!last) return std::nullopt;
    const auto& [layer, bias] = *last;
    if (!is_own_parameter(layer.weight, model) || (bias && !is_own_parameter(*bias, model)) ||
        !is_as_initialised(*last) || !is_pretrained(model))
        return std::nullopt;
    return NewHead{targets.front(), layers.module_name(layer), layer.weight.name(), bias ? bias->name() : "",
                   layer.by_rows};
}

Names fresh_head(const Model& model, const Names& targets) {
    const std::optional<NewHead> head = head_to_learn(model, targets);
    return head ? head->tensors() : Names();
}

bool is_pretrained(const Model& model) {
    if (is_quantized(model.graph())) return true;
    const Names fresh = fresh_weights(model);
    std::vector<Tensor> matrices;
    for (const Weight& weight : model.weights()) {
        if (weight.role == Weight::Role::Parameter && !weight.tie && is_matrix(weight.value) &&
            std::ranges::count(fresh, weight.name) == 0)
            matrices.push_back(weight.value);
    }
    int64_t judged = 0;
    int64_t trained = 0;
    for (const Tensor& matrix : some_of(matrices)) {
        const std::optional<double> alignment = alignment_of(matrix);
        judged += alignment ? 1 : 0;
        trained += alignment > beyond_chance ? 1 : 0;
    }
    return trained > 0 && 2 * trained >= judged;
}

std::optional<double> typical_magnitude(const Model& model, const std::set<std::string>& names) {
    std::vector<Tensor> tensors;
    for (const Weight& weight : model.weights()) {
        if (names.contains(weight.name) && weight.value.size() > 0) tensors.push_back(weight.value);
    }
    if (std::ranges::any_of(tensors, is_matrix)) std::erase_if(tensors, std::not_fn(is_matrix));
    double logarithms = 0;
    int64_t count = 0;
    for (const Tensor& tensor : some_of(tensors)) {
        const std::vector<Row> rows = sample_rows(tensor);
        double mean_square = 0;
        for (const Row& row : rows) mean_square += dot(row, row) / (std::ssize(row) * std::ssize(rows));
        if (!std::isnormal(mean_square)) continue;
        logarithms += std::log(mean_square) / 2;
        ++count;
    }
    return count > 0 ? std::optional(std::exp(logarithms / count)) : std::nullopt;
}

}  // namespace ortrain
