#include "transform/tokens/packing.h"

#include <cstring>

#include "ops/ops.h"
#include "transform/tokens/demand.h"
#include "transform/work.h"

namespace ortrain {
namespace {

std::string list_port(const TokenGrid& grid, std::string_view what) {
    return fmt::format("ortrain.tokens{}x{}.{}", grid.examples, grid.length, what);
}

/// A TokenOrder as op::Inputs. The tokens that fill it up are copies of the batch's first.
struct TokenList {
    Value sources;
    Value in_use;
    Value places;
    Value spans;

    TokenList(Graph& graph, const TokenGrid& grid, int64_t capacity)
        : sources(input(graph, list_port(grid, "sources"), {DType::I64, {capacity}})),
          in_use(input(graph, list_port(grid, "in_use"), {DType::Bool, {capacity}})),
          places(input(graph, list_port(grid, "places"), {DType::I64, {grid.examples, grid.length}})),
          spans(input(graph, list_port(grid, "spans"), {DType::I64, {grid.examples, 4}})) {}

    int64_t capacity() const { return sources.dim(0).constant(); }
};

/// The inputs of a packed node that have an element for each token, whether or not they are packed.
Axes per_token_inputs(const Node& node) {
    if (node.as<op::Gather>()) return {1};
    if (node.as<op::MatMul>()) return {0};
    if (node.as<op::MaskedMatMul>()) return {0, 2};
    return axis_range(0, node.as<op::Attention>() ? 3 : static_cast<int>(node.inputs.size()));
}

/// Such an input that is not packed, without the broadcasts that would only make it larger. Its axes are then
/// those of the node's layout.
Value entry_of(const Node& node, int input) {
    Value x = node.input(input);
    if (!node.as<op::Pointwise>()) return x;
    if (made_by<op::Expand>(x)) x = x.node().input();
    return unsqueeze(x, axis_range(0, node.output().rank() - x.rank()));
}

bool differs_by_example(Value entry, const TokenLayout& layout) {
    return layout.example && entry.dim(layout.example->axis) != 1;
}

/// One that is the same at all positions may still differ from token to token of a list.
Value at_every_position(Value entry, const TokenLayout& layout, const Node& node) {
    Shape shape = entry.shape();
    shape[layout.position.axis] = node.output().dim(layout.position.axis);
    return expand(entry, shape);
}

/// [examples or 1, heads..., queries, keys], with the heads of the packed attention.
Value bias_by_example(const Node& attention, const TokenLayout& layout) {
    Value bias = attention.input(3);
    bias = unsqueeze(bias, axis_range(0, attention.output().rank() - bias.rank()));
    if (!differs_by_example(bias, layout)) return unsqueeze(bias, {0});
    const auto [axis, stride] = *layout.example;
    Shape split = bias.shape();
    split[axis] = split[axis].constant() / (layout.grid.examples * stride);
    split.insert(split.begin() + axis + 1, {layout.grid.examples, stride});
    return flatten(move_axis(reshape(bias, split), axis + 1, 0), axis + 1, axis + 3);
}

/// One of TokenSurvey::reaches.
Value reach_of(Value bias, const TokenGrid& grid) {
    const Value visible = is_visible(bias, grid.length);
    Axes heads_and_keys = axis_range(1, visible.rank() - 2);
    heads_and_keys.push_back(visible.rank() - 1);
    const Value key = cast(positions(bias.graph(), visible.shape(), -1), DType::F32);
    const Value first = reduce_min(where(visible, key, static_cast<double>(grid.length)), heads_and_keys);
    const Value last = reduce_max(where(visible, key, -1), heads_and_keys);
    const Value is_best = visible & equal(bias, reduce_max(bias, {-1}));
    const Value alike = reduce_min(reduce_sum(cast(is_best, DType::F32), {-1}), heads_and_keys);
    Values columns;
    for (const Value column : {first, last, cast(equal(alike, last - first + 1), DType::F32)})
        columns.push_back(
            expand(reshape(column, {column.dim(0), column.dim(-2)}), {grid.examples, grid.length}));
    return stack(columns, 2);
}

void add_once(Values& values, Value value) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
}

/// Builds the graph again, for one example that has all the tokens.
class Packer {
public:
    Packer(const TokenAxes& axes, std::map<TokenGrid, TokenList> lists)
        : axes_(axes), lists_(std::move(lists)) {}

    Values run(Inputs results) && {
        for (const Node* node : axes_.nodes()) {
            if (!axes_.follows_tokens(node->output())) continue;
            const OriginScope origin(*node);
            if (const TokenLayout* layout = axes_.layout_of(node->output())) {
                packed_.emplace(node->output(), pack(*node, *layout));
                continue;
            }
            const Value first = node->graph->add(node->op, padded(node->inputs));
            for (int i = 0; i < std::ssize(node->types); ++i)
                padded_.emplace(node->output(i), i == 0 ? first : first.node().output(i));
        }
        return padded(results);
    }

private:
    Values padded(Inputs values) {
        Values now;
        for (const Value x : values) {
            if (packed_.contains(x) && !padded_.contains(x)) padded_.emplace(x, unpack(x));
            now.push_back(padded_.contains(x) ? padded_.at(x) : x);
        }
        return now;
    }

    /// Positions that nothing needs get a real token, so that whatever masks them meets no NaN.
    Value unpack(Value x) const {
        const OriginScope origin(x.node());
        const TokenLayout& layout = *axes_.layout_of(x);
        const TokenList& list = lists_.at(layout.grid);
        const Value rows = layout.rows_of_packed(packed_.at(x), x.shape(), list.capacity());
        const Value all = layout.padded_from(gather(rows, list.places, 0), x.shape());
        return made_by<op::CrossEntropy>(x) ? where(x.node().input(1) >= 0, all, 0) : all;
    }

    Value pack_entry(const Node& node, int input, const TokenLayout& layout) const {
        const Value entry = entry_of(node, input);
        const bool by_example = differs_by_example(entry, layout);
        if (!by_example && entry.dim(layout.position.axis) == 1) return entry;
        const Value whole = at_every_position(entry, layout, node);
        const Value sources = lists_.at(layout.grid).sources;
        const auto length = static_cast<double>(layout.grid.length);
        const Value indices = by_example ? sources : sources - sources / length * length;
        return layout.packed_from(gather(flatten(layout.tokens_first(whole), 0, 2), indices, 0),
                                  whole.shape());
    }

    Value pack(const Node& node, const TokenLayout& layout) const {
        const TokenList& list = lists_.at(layout.grid);
        const Shape shape = layout.packed(node.output().shape(), list.capacity());
        Values inputs = node.inputs;
        for (const int i : per_token_inputs(node))
            inputs[i] = packed_.contains(inputs[i]) ? packed_.at(inputs[i]) : pack_entry(node, i, layout);

        if (node.as<op::Reshape>()) return reshape(inputs[0], shape);
        if (node.as<op::Expand>()) return expand(inputs[0], shape);
        if (const auto* attention = node.as<op::Attention>()) {
            return node.graph->add(
                op::PackedAttention{*attention},
                {inputs[0], inputs[1], inputs[2], bias_by_example(node, layout), list.places, list.spans});
        }
        const bool multiplies = node.as<op::MatMul>() || node.as<op::MaskedMatMul>();
        if (!multiplies || product(inputs[0].shape()) != inputs[0].dim(-1) * list.capacity())
            return expand(node.graph->add(node.op, inputs), shape);
        // The room that is to spare then costs no arithmetic.
        const Value wanted = node.as<op::MatMul>() ? list.in_use : list.in_use & inputs[2];
        const Value rows = flatten(inputs[0], 0, inputs[0].rank() - 1);
        return reshape(node.graph->add(op::MaskedMatMul{}, {rows, inputs[1], wanted}), shape);
    }

    const TokenAxes& axes_;
    std::map<TokenGrid, TokenList> lists_;
    std::unordered_map<Value, Value> packed_;
    std::unordered_map<Value, Value> padded_;  ///< the values that follow those, and those unpacked
};

}  // namespace

std::optional<TokenPacking> TokenPacking::find(Inputs results, Inputs data, int64_t examples) {
    constexpr double least_share = 0.6;
    TokenAxes axes(results, data, examples);
    double all = 0;
    double packed = 0;
    for (const Node* node : axes.nodes()) {
        all += multiply_adds(*node);
        packed += axes.layout_of(node->output()) ? multiply_adds(*node) : 0;
    }
    return packed > least_share * all ? std::optional(TokenPacking(results, std::move(axes))) : std::nullopt;
}

TokenPacking::TokenPacking(Inputs results, TokenAxes axes)
    : results_(results.begin(), results.end()), axes_(std::move(axes)) {
    const OriginScope origin(results.front().graph(), {"token survey"});
    for (const Node* node : axes_.nodes()) {
        if (const TokenLayout* layout = axes_.layout_of(node->output())) add_to_survey(*node, *layout);
    }
    for (const auto& [value, demand] : demand_on_tokens(axes_, results)) {
        const TokenLayout& layout = *axes_.layout_of(value);
        const Value rows = layout.tokens_first(demand);
        const Axes rest = axis_range(2, rows.rank());
        Value& is_read = surveys_.at(layout.grid).is_read;
        is_read = is_read | squeeze(reduce_max(rows, rest), rest);
    }
}

void TokenPacking::add_to_survey(const Node& node, const TokenLayout& layout) {
    const TokenGrid& grid = layout.grid;
    const Value nothing = full(*node.graph, {DType::Bool, {grid.examples, grid.length}}, 0);
    TokenSurvey<Value>& survey = surveys_.try_emplace(grid, nothing, Values(), Values()).first->second;
    if (node.as<op::Attention>()) add_once(survey.reaches, reach_of(bias_by_example(node, layout), grid));
    for (const int input : per_token_inputs(node)) {
        if (axes_.layout_of(node.input(input))) continue;
        const Value entry = entry_of(node, input);
        if (!survey.traits || !differs_by_example(entry, layout)) continue;
        add_once(*survey.traits, layout.tokens_first(at_every_position(entry, layout, node)));
        if (!axes_.is_known(node.input(input))) survey.traits.reset();
    }
}

Values TokenPacking::packed(int halvings, Values& inputs) const {
    std::map<TokenGrid, TokenList> lists;
    for (const auto& [grid, survey] : surveys_) {
        const TokenList& list =
            lists.try_emplace(grid, survey.is_read.graph(), grid, token_capacity(grid, halvings))
                .first->second;
        inputs.insert(inputs.end(), {list.sources, list.in_use, list.places, list.spans});
    }
    return Packer(axes_, std::move(lists)).run(results_);
}

Feeds packing_feeds(const TokenGrid& grid, const TokenOrder& order, int halvings) {
    const int64_t capacity = token_capacity(grid, halvings);
    ensure(std::ssize(order.sources) <= capacity, "the tokens fit their list");
    const Tensor sources(DType::I64, {capacity});
    const Tensor in_use(DType::Bool, {capacity});
    const Tensor spans(DType::I64, {grid.examples, 4});
    std::ranges::copy(order.sources, sources.elements<int64_t>().begin());
    std::fill_n(in_use.elements<bool>().begin(), order.sources.size(), true);
    std::memcpy(spans.bytes().data(), order.spans.data(), spans.bytes().size());
    return {{list_port(grid, "sources"), sources},
            {list_port(grid, "in_use"), in_use},
            {list_port(grid, "places"), Tensor::of({grid.examples, grid.length}, order.places)},
            {list_port(grid, "spans"), spans}};
}

}  // namespace ortrain
