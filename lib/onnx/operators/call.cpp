#include "onnx/operators/call.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ops/movement.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

Error not_known(const OnnxNode& node, int index, Value x) {
    for (const Node* source : nodes_behind({&x, 1})) {
        if (source->as<op::Input>() != nullptr || source->as<op::Parameter>() != nullptr) {
            return unsupported(
                "'{}' must be known before the run, but depends on the data in '{}'; make it a constant "
                "in the export, or give --target a value from before this node",
                node.inputs[index], label_of(source->output()));
        }
    }
    return unsupported(
        "'{}' must be known before the run; if it depends on an input's size, export the model with that "
        "size fixed",
        node.inputs[index]);
}

}  // namespace

Value Sequence::rows() const {
    if (tensors.empty()) return stacked;
    return stacked ? concat({stacked, stack(tensors, 0)}, 0) : stack(tensors, 0);
}

Call::Call(const OnnxNode& node, Items inputs, std::vector<bool> wanted, Surroundings& surroundings)
    : node_(node), inputs_(std::move(inputs)), wanted_(std::move(wanted)), surroundings_(surroundings) {}

const Item& Call::item(int index) {
    static const Item absent;
    inputs_seen_ = std::max(inputs_seen_, index + 1);
    return index < input_count() ? inputs_[index] : absent;
}

bool Call::has_input(int index) { return !std::holds_alternative<std::monostate>(item(index)); }

Value Call::input(int index) {
    require(has_input(index), "input {} is missing", index);
    require(std::holds_alternative<Value>(item(index)), "input {} must be a tensor", index);
    return std::get<Value>(item(index));
}

Value Call::input_of_rank(int index, int rank) {
    require(input(index).rank() == rank, "input {} must have rank {}", index, rank);
    return input(index);
}

Value Call::optional_input(int index) { return has_input(index) ? input(index) : Value(); }

Values Call::inputs() {
    Values all{input(0)};
    for (int index = 1; index < input_count(); ++index) all.push_back(input(index));
    return all;
}

const Sequence& Call::sequence(int index) {
    require(std::holds_alternative<Sequence>(item(index)), "input {} must be a sequence", index);
    return std::get<Sequence>(item(index));
}

Dim Call::input_dim(int index) {
    const std::vector<Dim> dims = input_dims(index);
    require(dims.size() == 1, "input {} must have one element", index);
    return dims[0];
}

std::vector<Dim> Call::input_dims(int index) {
    if (auto dims = as_dims(input(index), options().evaluate)) return *std::move(dims);
    require(!as_tensor(input(index), options().evaluate), "input {} must hold whole numbers", index);
    throw not_known(node_, index, input(index));
}

std::vector<Fraction> Call::input_fractions(int index) {
    if (auto fractions = as_fractions(input(index), options().evaluate)) return *std::move(fractions);
    throw not_known(node_, index, input(index));
}

Tensor Call::input_tensor(int index) {
    if (auto tensor = as_tensor(input(index), options().evaluate)) return *std::move(tensor);
    throw not_known(node_, index, input(index));
}

int64_t Call::input_integer(int index) {
    return fixed_size(input_dim(index), fmt::format("input {}", index));
}

double Call::input_number(int index) {
    const Tensor tensor = input_tensor(index);
    require(tensor.size() == 1, "input {} must have one element", index);
    return tensor.number();
}

template <class T>
const T& Call::attribute(std::string_view name, std::string_view kind) {
    const auto found = node_.attributes.find(name);
    require(found != node_.attributes.end(), "the attribute '{}' is missing", name);
    read_.emplace(name);
    if (const auto* unreadable = std::get_if<Unreadable>(&found->second)) {
        throw unsupported("the attribute '{}' cannot be read: {}", name, unreadable->why);
    }
    require(std::holds_alternative<T>(found->second), "the attribute '{}' must be {}", name, kind);
    return std::get<T>(found->second);
}

int64_t Call::integer(std::string_view name) { return attribute<int64_t>(name, "an integer"); }
double Call::number(std::string_view name) { return attribute<double>(name, "a float"); }
std::string Call::text(std::string_view name) { return attribute<std::string>(name, "a string"); }
Tensor Call::tensor(std::string_view name) { return attribute<Tensor>(name, "a tensor"); }

std::vector<int64_t> Call::integers(std::string_view name) {
    return attribute<std::vector<int64_t>>(name, "a list of integers");
}

std::vector<double> Call::numbers(std::string_view name) {
    return attribute<std::vector<double>>(name, "a list of floats");
}

const OnnxGraph& Call::subgraph(std::string_view name) {
    return *attribute<std::shared_ptr<const OnnxGraph>>(name, "a graph");
}

int64_t Call::integer(std::string_view name, int64_t fallback) {
    return has(name) ? integer(name) : fallback;
}
double Call::number(std::string_view name, double fallback) { return has(name) ? number(name) : fallback; }

std::vector<int64_t> Call::integers(std::string_view name, std::vector<int64_t> fallback) {
    return has(name) ? integers(name) : std::move(fallback);
}

std::vector<double> Call::numbers(std::string_view name, std::vector<double> fallback) {
    return has(name) ? numbers(name) : std::move(fallback);
}

std::vector<std::string> Call::texts(std::string_view name, std::vector<std::string> fallback) {
    if (!has(name)) return fallback;
    return attribute<std::vector<std::string>>(name, "a list of strings");
}

DType Call::dtype(std::string_view name, DType fallback) {
    return has(name) ? from_onnx_type(integer(name)) : fallback;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
    if (!has(name)) return *choices.begin();
    const std::string given = text(name);
    const auto* found = std::ranges::find(choices, given);
    if (found != choices.end()) return *found;
    throw unsupported("the attribute '{}' is '{}', and must be one of {}", name, given,
                      fmt::join(choices, ", "));
}

std::vector<Dim> Call::moved_list(std::string_view name, int index, int since) {
    if (opset() < since) return to_shape(integers(name, {}));
    return has_input(index) ? input_dims(index) : std::vector<Dim>();
}

Axes Call::axes(int rank, int index, int since) {
    std::vector<int64_t> given;
    for (const Dim& axis : moved_list("axes", index, since)) given.push_back(fixed_size(axis, "an axis"));
    return to_axes(given, rank);
}

void Call::check_all_read() const {
    for (const auto& [name, value] : node_.attributes) {
        if (!read_.contains(name)) {
            throw unsupported("ortrain does not implement the attribute '{}' in opset {}", name, opset());
        }
    }
    for (int index = inputs_seen_; index < input_count(); ++index) {
        require(node_.inputs[index].empty(), "it has {} inputs, and takes {} in opset {}", input_count(),
                inputs_seen_, opset());
    }
}

int64_t fixed_size(const Dim& dim, std::string_view what) {
    if (!dim.is_constant()) throw unsupported("{} must be a fixed number, and is {}", what, dim);
    return dim.constant();
}

Axes to_axes(const std::vector<int64_t>& axes, int rank) {
    Axes result;
    for (const int64_t given : axes) {
        const int axis = normalize_axis(given, rank);
        require(std::ranges::count(result, axis) == 0, "axis {} is named twice", axis);
        result.push_back(axis);
    }
    return result;
}

}  // namespace ortrain
