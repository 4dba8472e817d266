#pragma once

#include <unordered_map>
#include <unordered_set>

#include "runtime/evaluate.h"

namespace ortrain {

/// Partial evaluation of a graph's masks: which elements of a value are zero, or too negative for a softmax
/// to see, whatever the weights are. It reads no weight, and computes only what it is asked about.
class Masks {
public:
    /// `feeds` stand for the inputs that masks are made from.
    explicit Masks(Feeds feeds) : feeds_(std::move(feeds)) {}

    /// Nodes come in order. One that `carries_data` is not known, though it may depend on no weight.
    void add(const Node& node, bool carries_data);

    /// Whether all of the value can be computed, and then its elements.
    bool is_known(Value x) const { return known_.contains(x); }
    const Tensor& value_of(Value x);

    /// Bools of the value's rank that broadcast to its shape: true where an element is masked out. Null where
    /// none is.
    const Tensor* masked_in(Value x);

private:
    Value partial_of(Value x) const;
    Value partial_result(const Node& node) const;

    Feeds feeds_;
    std::unordered_set<Value> known_;

    /// float32 that broadcasts to the value's shape, with NaN for each element that is not known.
    std::unordered_map<Value, Value> partials_;
    std::unordered_map<Value, Tensor> evaluated_;
};

}  // namespace ortrain
