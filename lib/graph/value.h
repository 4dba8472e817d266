#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/shape.h"

namespace ortrain {

class Graph;
struct Node;

/// One result of one node. It is a cheap handle, valid as long as its Graph. The default one is "no value".
class Value {
public:
    Value() = default;
    explicit Value(const Node& node, int index = 0) : node_(&node), index_(index) {}

    explicit operator bool() const { return node_ != nullptr; }

    const Node& node() const { return *node_; }
    int index() const { return index_; }
    Graph& graph() const;

    const Type& type() const;
    DType dtype() const { return type().dtype; }
    const Shape& shape() const { return type().shape; }
    int rank() const { return static_cast<int>(shape().size()); }

    /// A negative axis counts from the end.
    const Dim& dim(int axis) const { return shape()[normalize_axis(axis, rank())]; }

    /// Identity. To compare elements, build equal(a, b).
    bool operator==(const Value&) const = default;

private:
    friend struct std::hash<Value>;

    const Node* node_ = nullptr;
    int index_ = 0;
};

/// Of a value whose shape has no symbols.
int64_t bytes_of(Value value);

using Values = std::vector<Value>;
using Inputs = std::span<const Value>;

/// One for each of a node's inputs, where "no value" is zero. The list may end after the last float input.
using Gradients = std::vector<Value>;

}  // namespace ortrain

template <>
struct std::hash<ortrain::Value> {
    size_t operator()(const ortrain::Value& value) const noexcept {
        return std::hash<const void*>{}(value.node_) + value.index_;
    }
};
