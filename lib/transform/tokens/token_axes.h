#pragma once

#include <unordered_map>
#include <unordered_set>

#include "transform/example_axes.h"

namespace ortrain {

/// The positions of a padded batch of texts.
struct TokenGrid {
    int64_t examples = 0;
    int64_t length = 0;

    auto operator<=>(const TokenGrid&) const = default;
};

/// Where a value keeps the tokens of a grid apart.
struct TokenLayout {
    TokenGrid grid;
    std::optional<ExampleAxis> example;  ///< nothing where there is only one
    ExampleAxis position;

    bool holds_tokens(int axis) const { return axis == position.axis || (example && axis == example->axis); }

    /// That of the same value for one example of so many tokens.
    Shape packed(Shape shape, int64_t tokens) const;

    /// [examples, length, rest...], where either of the first two is 1 if `x` broadcasts along it.
    Value tokens_first(Value x) const;

    /// The reverse, for a value of that shape.
    Value padded_from(Value rows, const Shape& shape) const;

    /// Likewise between the packed form of a value of that shape, and [tokens, rest...].
    Value rows_of_packed(Value x, const Shape& shape, int64_t tokens) const;
    Value packed_from(Value rows, const Shape& shape) const;

    bool operator==(const TokenLayout&) const = default;
};

/// A dataflow analysis that proves which values of a text model treat all tokens alike and apart, save for
/// attention. They begin at the embedding tables, and what leaves them never comes back.
class TokenAxes {
public:
    /// Shapes are concrete. The `data` are the op::Inputs that hold a batch of so many examples.
    TokenAxes(Inputs results, Inputs data, int64_t examples);

    const std::vector<const Node*>& nodes() const { return nodes_; }

    /// Null for a value that is not packed.
    const TokenLayout* layout_of(Value x) const;

    /// Whether it is packed, or depends on a value that is.
    bool follows_tokens(Value x) const { return following_.contains(&x.node()); }

    /// Whether it can be computed from the data alone, before the model runs, as a mask can.
    bool is_known(Value x) const { return !follows_tokens(x) && !unknown_.contains(&x.node()); }

private:
    std::optional<TokenLayout> begin_at(const Node& node, int64_t examples) const;
    std::optional<TokenLayout> follow(const Node& node) const;
    std::optional<TokenLayout> through(const Node& node, int input, TokenLayout layout) const;
    void trim();

    std::vector<const Node*> nodes_;
    std::unordered_map<Value, TokenLayout> layouts_;
    std::unordered_set<const Node*> following_;
    std::unordered_set<const Node*> unknown_;  ///< on weights or random numbers
    std::unordered_set<const Node*> on_data_;
};

}  // namespace ortrain
