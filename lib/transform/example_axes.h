#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace ortrain {

/// Where a value keeps the examples of its batch apart: index i of `axis` depends on example
/// i / stride % batch size, and on no other.
struct ExampleAxis {
    int axis = 0;
    int64_t stride = 1;

    bool operator==(const ExampleAxis&) const = default;
};

/// Whether the node computes an element from several along this axis of its first input, or moves it there.
bool works_along(const Node& node, int axis);

/// Where a Reshape puts `count` examples. Nothing if it spreads them over several axes.
std::optional<ExampleAxis> after_reshape(const Node& node, ExampleAxis before, int64_t count);

/// Whether a batch norm that is spelled out in small operators counts as a meeting of examples.
enum class BatchNorms : uint8_t { Meet, AreExempt };

/// A dataflow analysis that proves, operator by operator, which axis of each value holds the examples. Where
/// no axis provably does, the examples are said to meet.
///
/// Shapes are concrete, and every op::Input has the examples, two or more, on axis 0.
class ExampleAxes {
public:
    ExampleAxes(Inputs results, int64_t batch_size, BatchNorms batch_norms = BatchNorms::Meet);

    int64_t batch_size() const { return batch_size_; }

    /// Whether it depends on any example.
    bool varies(Value x) const { return facts_.contains(x); }

    /// Nothing where the value depends on no example, or examples have met in it.
    std::optional<ExampleAxis> axis_of(Value x) const;

    /// The first node behind the value at which examples meet, or null.
    const Node* meeting_behind(Value x) const;

private:
    using Axis = std::optional<ExampleAxis>;

    struct Facts {
        Axis axis;
        const Node* meeting = nullptr;
    };

    void analyse(Inputs results);
    bool analyse_scan(const Node& node);
    Axis follow(const Node& node) const;
    Axis through_input(const Node& node, int input, ExampleAxis examples) const;
    Axis through_gather(const Node& node) const;
    Axis through_scatter(const Node& node) const;
    Axis addressed_by(Value indices, int64_t extent, int64_t stride) const;
    Value offsets_of(Value indices) const;

    int64_t batch_size_;
    BatchNorms batch_norms_;
    std::unordered_map<Value, Facts> facts_;  ///< of the values that vary, in loops too
};

}  // namespace ortrain
