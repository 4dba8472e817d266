#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "onnx/import.h"
#include "onnx/known.h"
#include "onnx/onnx_graph.h"

namespace ortrain {

/// A sequence of tensors, whose length follows from shapes.
struct Sequence {
    Values tensors;

    /// Elements that come before those, along its first axis, where their number is symbolic.
    Value stacked;

    /// In a loop's body: the sequence that earlier steps added to. It comes first of all, and cannot be read.
    const Sequence* grown_from = nullptr;

    /// `stacked` and `tensors` along one first axis. No value where there is neither.
    Value rows() const;
};

/// What a name in an ONNX graph stands for. An optional is its contents, or the monostate where it is empty.
using Item = std::variant<std::monostate, Value, Sequence>;
using Items = std::vector<Item>;

/// The part of an import that lies beyond one node.
class Surroundings {
public:
    virtual Graph& graph() const = 0;
    virtual const ImportOptions& options() const = 0;

    /// A stream for random_uniform() that nothing else draws from.
    virtual uint32_t fresh_stream() = 0;

    /// Has each step replace a running statistic by a function of it. Updates of the same one compose, and a
    /// statistic that was imported as a constant stays as it is.
    virtual void update(Value statistic, const std::function<Value(Value)>& next) = 0;

    /// The indices at which a vector of bools is true, of which only the run can tell the number.
    virtual Value select(Value mask) = 0;

    /// The outputs of a subgraph, given its inputs. It sees the names that the node sees, their tensors
    /// passed through `capture` if there is one.
    using Capture = std::function<Value(Value)>;
    virtual Items import_subgraph(const OnnxGraph& subgraph, const Items& inputs, Capture capture = {}) = 0;

protected:
    ~Surroundings() = default;
};

/// One ONNX node, as its decomposition sees it. Inputs go by position and attributes by name.
///
/// Whatever is missing or of the wrong kind is an Error, to which the importer adds the node. So is an
/// attribute that was never asked for, and an input beyond the last that was.
class Call {
public:
    Call(const OnnxNode& node, Items inputs, std::vector<bool> wanted, Surroundings& surroundings);

    const OnnxNode& node() const { return node_; }
    int opset() const { return node_.opset; }
    Surroundings& surroundings() const { return surroundings_; }
    Graph& graph() const { return surroundings_.graph(); }
    const ImportOptions& options() const { return surroundings_.options(); }

    int input_count() const { return static_cast<int>(inputs_.size()); }
    int output_count() const { return static_cast<int>(wanted_.size()); }

    /// Whether anything reads that output. A decomposition may leave out the others.
    bool wants(int output) const { return output < output_count() && wanted_[output]; }

    // Inputs as values.

    Value input(int index = 0);
    Value input_of_rank(int index, int rank);
    Value optional_input(int index);  ///< "no value" where it is left out
    bool has_input(int index);
    Values inputs();  ///< all of them: one at least
    const Sequence& sequence(int index = 0);
    const Item& item(int index);

    // Inputs that must be known on import, flattened. One that depends on data is Unsupported, and so is one
    // that depends on a symbolic size, except as Dims or Fractions. For those that may be, see known.h.

    Dim input_dim(int index);
    std::vector<Dim> input_dims(int index);
    std::vector<Fraction> input_fractions(int index);
    Tensor input_tensor(int index);
    int64_t input_integer(int index);
    double input_number(int index);
    std::vector<int64_t> input_integers(int index) { return input_tensor(index).integers(); }
    std::vector<double> input_numbers(int index) { return input_tensor(index).numbers(); }

    // Attributes. Without a fallback, one is required.

    bool has(std::string_view name) const { return node_.attributes.contains(name); }
    bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
    int64_t integer(std::string_view name);
    int64_t integer(std::string_view name, int64_t fallback);
    double number(std::string_view name);
    double number(std::string_view name, double fallback);
    std::string text(std::string_view name);
    std::vector<int64_t> integers(std::string_view name);
    std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback);
    std::vector<double> numbers(std::string_view name);
    std::vector<double> numbers(std::string_view name, std::vector<double> fallback);
    std::vector<std::string> texts(std::string_view name, std::vector<std::string> fallback);
    Tensor tensor(std::string_view name);
    const OnnxGraph& subgraph(std::string_view name);
    DType dtype(std::string_view name, DType fallback);

    /// A string that is one of the choices. The first is the default.
    std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);

    /// The attribute "axis", in [0, rank).
    int axis(int rank, int64_t fallback) { return normalize_axis(integer("axis", fallback), rank); }

    /// A list that was an attribute, and from opset `since` is an input. Empty where it is left out.
    std::vector<Dim> moved_list(std::string_view name, int index, int since);

    /// The moved list "axes": each in [0, rank), distinct, and in the order given.
    Axes axes(int rank, int index, int since);

    /// Accepts an attribute that has no bearing on the result.
    void ignore(std::string_view name) { read_.emplace(name); }

    /// The importer's check that nothing was overlooked.
    void check_all_read() const;

private:
    template <class T>
    const T& attribute(std::string_view name, std::string_view kind);

    const OnnxNode& node_;
    Items inputs_;
    std::vector<bool> wanted_;
    Surroundings& surroundings_;
    std::set<std::string, std::less<>> read_;
    int inputs_seen_ = 0;
};

/// Checks something that a valid model ensures.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
    if (!holds) throw bad_input(format, std::forward<Args>(args)...);
}

/// A size that the decomposition cannot leave symbolic. `what` names it in the Error.
int64_t fixed_size(const Dim& dim, std::string_view what);

/// Each in [0, rank), distinct, and in the order given.
Axes to_axes(const std::vector<int64_t>& axes, int rank);

}  // namespace ortrain
