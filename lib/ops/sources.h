#pragma once

#include <optional>
#include <string>

#include "base/tensor.h"
#include "graph/graph.h"

/// The operators without inputs.
namespace ortrain::op {

/// Supplied anew for each run.
struct Input {
    static constexpr std::string_view name = "Input";
    static constexpr GradientRule gradient = GradientRule::Zero;
    std::string label;
    Type type;

    Type infer(Inputs) const { return type; }
    size_t hash() const { return std::hash<std::string>{}(label); }
    bool operator==(const Input&) const = default;
};

/// A tensor of the model that training may change: a weight, trained or frozen, or a running statistic.
struct Parameter {
    static constexpr std::string_view name = "Parameter";
    static constexpr GradientRule gradient = GradientRule::Zero;
    std::string label;
    Tensor initial;
    DType dtype = initial.dtype();  ///< may be wider than it is stored

    Type infer(Inputs) const { return {dtype, to_shape(initial.shape())}; }
    size_t hash() const { return std::hash<std::string>{}(label); }
    bool operator==(const Parameter&) const = default;
};

/// What an optimizer keeps between steps. It starts as zeros.
struct State {
    static constexpr std::string_view name = "State";
    static constexpr GradientRule gradient = GradientRule::Zero;
    std::string label;
    Type type;

    Type infer(Inputs) const { return type; }
    size_t hash() const { return std::hash<std::string>{}(label); }
    bool operator==(const State&) const = default;
};

struct Constant {
    static constexpr std::string_view name = "Constant";
    static constexpr GradientRule gradient = GradientRule::Zero;
    Tensor value;

    Type infer(Inputs) const { return {value.dtype(), to_shape(value.shape())}; }
    size_t hash() const;
    bool operator==(const Constant&) const = default;
};

/// A small tensor of integers or bools that depend on the inputs' sizes: what shape arithmetic comes to.
/// With concrete shapes there are none, since they simplify to constants.
struct Dims {
    static constexpr std::string_view name = "Dims";
    static constexpr GradientRule gradient = GradientRule::Zero;
    DType dtype = DType::I64;
    Extents shape;
    std::vector<Dim> elements;

    Type infer(Inputs) const { return {dtype, to_shape(shape)}; }
    Value simplify(const Node& node) const;
    size_t hash() const;
    bool operator==(const Dims&) const = default;
};

/// 0, 1, ..., count - 1, as int64.
struct Iota {
    static constexpr std::string_view name = "Iota";
    static constexpr GradientRule gradient = GradientRule::Zero;
    Dim count;

    Type infer(Inputs) const { return {DType::I64, {count}}; }
    Value simplify(const Node& node) const;
    bool operator==(const Iota&) const = default;
};

/// float32, uniform in [0, 1). A function of the run's seed, the step, the stream and the position.
struct Random {
    static constexpr std::string_view name = "Random";
    static constexpr GradientRule gradient = GradientRule::Zero;
    Shape shape;
    uint32_t stream = 0;
    int64_t first = 0;  ///< the position of its first element, where it is a part of a larger batch

    Type infer(Inputs) const { return {DType::F32, shape}; }
    size_t hash() const { return stream; }
    bool operator==(const Random&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

Value input(Graph& graph, std::string label, Type type);
Value parameter(Graph& graph, std::string label, Tensor initial);
Value state(Graph& graph, std::string label, Type type);
Value constant(Graph& graph, Tensor value);
Value scalar(Graph& graph, DType dtype, double value);
Value iota(Graph& graph, Dim count);
Value random_uniform(Graph& graph, Shape shape, uint32_t stream);

/// One number, broadcast: it takes no memory.
Value full(Graph& graph, const Type& type, double value);
Value zeros_like(Value x);

/// A size as a scalar of the type, and sizes as an int64 vector.
Value dim_value(Graph& graph, const Dim& dim, DType dtype = DType::I64);
Value dims_value(Graph& graph, const std::vector<Dim>& dims);

/// The label of an Input, a Parameter or a State.
const std::string& label_of(Value source);

/// The number that fills the value, where it is a constant of one element or a broadcast of one.
std::optional<double> uniform_number(Value x);

}  // namespace ortrain
