#include "onnx/import.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"
#include "onnx/intercept.h"
#include "onnx/obstacles.h"
#include "onnx/operators/table.h"
#include "onnx/selections.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

using Names = std::vector<std::string_view>;
using NameSet = std::unordered_set<std::string_view>;
using Binding = std::variant<Item, Blocked>;

/// What the scopes of one import share.
struct Import {
    Graph& graph;
    const ImportOptions& options;
    Intercept intercept;
    Obstacles obstacles;
    std::vector<Computation::Update> updates;
    Selections selections;
    uint32_t streams = options.first_stream;
    int64_t subgraph_uses = 0;
};

/// Unwinds a decomposition whose subgraph is blocked.
struct BlockedSubgraph : std::exception {
    explicit BlockedSubgraph(Blocked blocked) : cause(blocked) {}
    Blocked cause;
};

/// "node 'add_3' (Add of float32[batch, 4], int64[4])"
std::string describe(const OnnxNode& node, const Items& inputs) {
    std::vector<std::string> types;
    for (const Item& item : inputs) {
        if (const auto* value = std::get_if<Value>(&item)) {
            types.push_back(format_as(value->type()));
        } else {
            types.emplace_back(std::holds_alternative<Sequence>(item) ? "a sequence" : "nothing");
        }
    }
    return fmt::format("node '{}' ({}{}{})", node.name, qualified_op_type(node), types.empty() ? "" : " of ",
                       fmt::join(types, ", "));
}

/// The names of one graph, or of one use of a subgraph, and what they stand for.
class Scope final : public Surroundings {
public:
    Scope(Import& import, const OnnxGraph& source, Scope* outer)
        : import_(import), source_(source), outer_(outer) {}

    void bind(std::string_view name, Binding binding) {
        bindings_.insert_or_assign(name, std::move(binding));
    }

    /// Makes the model's inputs and parameters available. Each gets its node when it is first read.
    void declare_interface() {
        for (const OnnxValue& input : source_.inputs) inputs_[input.name] = &input;
        for (const Weight& weight : options().parameters) weights_[weight.name] = &weight;
    }

    /// The tensor that a name stands for, or no value where nothing has read it.
    Value value_if_read(std::string_view name) const {
        const auto found = bindings_.find(name);
        const Item* item = found == bindings_.end() ? nullptr : std::get_if<Item>(&found->second);
        return item != nullptr && std::holds_alternative<Value>(*item) ? std::get<Value>(*item) : Value();
    }

    /// The op::Input of that name, or no value where nothing has read it.
    Value input_if_read(std::string_view name) const { return fed_.contains(name) ? fed_.at(name) : Value(); }

    /// Imports the nodes that the names depend on.
    std::variant<Items, Blocked> compute(const Names& names) {
        NameSet needed(names.begin(), names.end());
        std::vector<const OnnxNode*> nodes;
        for (size_t i = source_.nodes.size(); i-- > 0;) {
            const OnnxNode& node = source_.nodes[i];
            if (std::ranges::none_of(node.outputs, [&](const auto& name) { return needed.contains(name); }))
                continue;
            nodes.push_back(&node);
            add_names_read(node, needed);
        }
        std::ranges::reverse(nodes);
        for (const OnnxNode* node : nodes) import_node(*node, needed);
        return look_up(names);
    }

    Graph& graph() const override { return import_.graph; }
    const ImportOptions& options() const override { return import_.options; }
    uint32_t fresh_stream() override { return import_.streams++; }
    Value select(Value mask) override { return import_.selections.add(mask); }

    void update(Value statistic, const std::function<Value(Value)>& next) override {
        if (made_by<op::Parameter>(statistic) == nullptr) return;
        if (outer_ != nullptr) {
            throw unsupported("a subgraph cannot update running statistics; use --batch-norm frozen");
        }
        auto found = std::ranges::find(import_.updates, statistic, &Computation::Update::state);
        if (found == import_.updates.end()) found = import_.updates.insert(found, {statistic, statistic});
        found->value = next(found->value);
    }

    Items import_subgraph(const OnnxGraph& subgraph, const Items& inputs, Capture capture) override {
        require(inputs.size() == subgraph.inputs.size(), "its subgraph has {} inputs, and must have {}",
                subgraph.inputs.size(), inputs.size());
        if (++import_.subgraph_uses > most_subgraph_uses)
            throw unsupported("the model's loops and branches take over {} steps in all", most_subgraph_uses);
        Scope inner(import_, subgraph, this);
        inner.capture_ = std::move(capture);
        for (size_t i = 0; i < inputs.size(); ++i) inner.bind(subgraph.inputs[i].name, inputs[i]);
        Names names;
        for (const OnnxValue& output : subgraph.outputs) names.push_back(output.name);
        auto outputs = inner.compute(names);
        if (const auto* blocked = std::get_if<Blocked>(&outputs)) throw BlockedSubgraph(*blocked);
        return std::get<Items>(std::move(outputs));
    }

private:
    Value import_input(const OnnxValue& declared) {
        if (!declared.type) {
            throw unsupported("the input '{}' is not a tensor of numbers with a known rank", declared.name);
        }
        Type type = *declared.type;
        const auto given = options().shapes.find(declared.name);
        if (given != options().shapes.end()) type.shape = given->second;
        const Value fed = fed_[declared.name] = input(graph(), declared.name, std::move(type));
        const auto axis = options().example_axes.find(declared.name);
        if (given == options().shapes.end() || axis == options().example_axes.end()) return fed;
        return axis->second == no_example_axis ? squeeze(fed, {0}) : move_axis(fed, 0, axis->second);
    }

    Binding import_weight(const Weight& weight) {
        if (!weight.tie) return parameter(graph(), options().prefix + weight.name, weight.value);
        Binding original = look_up(weight.tie->to);
        if (!weight.tie->transposed || std::holds_alternative<Blocked>(original)) return original;
        return matrix_transpose(value_if_read(weight.tie->to));
    }

    /// What a name stands for that no node of this graph defines.
    Binding import_source(std::string_view name) {
        const OriginScope origin(graph(), {options().prefix + std::string(name)});
        if (weights_.contains(name)) return import_weight(*weights_.at(name));
        if (inputs_.contains(name)) return import_input(*inputs_.at(name));
        if (const auto found = source_.initializers.find(name); found != source_.initializers.end()) {
            return constant(graph(), found->second);
        }
        const auto unreadable = source_.unreadable_initializers.find(name);
        if (unreadable != source_.unreadable_initializers.end()) {
            throw unsupported("the initializer '{}' cannot be read: {}", name, unreadable->second.why);
        }
        require(outer_ != nullptr, "the model has no value named '{}'", name);
        const Binding outer = outer_->look_up(name);
        const Value tensor = outer_->value_if_read(name);
        return capture_ && tensor ? capture_(tensor) : outer;
    }

    Binding look_up(std::string_view name) {
        if (name.empty()) return Item();
        if (!bindings_.contains(name)) {
            try {
                bind(name, import_source(name));
            } catch (const Error& error) {
                bind(name, import_.obstacles.failure(error));
            }
        }
        return bindings_.at(name);
    }

    std::variant<Items, Blocked> look_up(const Names& names) {
        Items items;
        std::vector<Blocked> causes;
        for (const std::string_view name : names) {
            Binding binding = look_up(name);
            if (const auto* blocked = std::get_if<Blocked>(&binding)) {
                causes.push_back(*blocked);
            } else {
                items.push_back(std::get<Item>(std::move(binding)));
            }
        }
        if (causes.empty()) return items;
        return import_.obstacles.following(std::move(causes));
    }

    /// For a node that cannot be tried, all that can be told: which operators are missing, here and within.
    void add_missing_operators(const OnnxNode& node, std::vector<Blocked>& causes) {
        if (find_operator(node.domain, node.op_type) == nullptr) {
            causes.push_back(import_.obstacles.missing_operator(node));
        }
        for (const OnnxGraph* subgraph : subgraphs_of(node)) {
            for (const OnnxNode& inner : subgraph->nodes) add_missing_operators(inner, causes);
        }
    }

    Items intercepted(const OnnxNode& node, Items inputs) const {
        if (!import_.intercept) return inputs;
        Values tensors;
        for (const Item& item : inputs)
            tensors.push_back(std::holds_alternative<Value>(item) ? std::get<Value>(item) : Value());
        import_.intercept(node, tensors);
        for (size_t i = 0; i < inputs.size(); ++i) {
            if (tensors[i]) inputs[i] = tensors[i];
        }
        return inputs;
    }

    Items decompose(const OnnxNode& node, const TableEntry& entry, const Items& inputs,
                    const NameSet& needed) {
        std::vector<bool> wanted;
        for (const std::string& name : node.outputs) wanted.push_back(needed.contains(name));
        const OriginScope origin(graph(), {options().prefix + node.name});
        Call call(node, intercepted(node, inputs), std::move(wanted), *this);
        Items outputs = entry.decomposition(call);
        call.check_all_read();
        outputs.resize(node.outputs.size(), Value());
        for (int i = 0; i < call.output_count(); ++i) {
            const auto* value = std::get_if<Value>(&outputs[i]);
            require(!call.wants(i) || value == nullptr || *value, "it has no output {} to give as '{}'", i,
                    node.outputs[i]);
        }
        return outputs;
    }

    std::variant<Items, Blocked> outputs_of(const OnnxNode& node, const NameSet& needed) {
        const TableEntry* entry = find_operator(node.domain, node.op_type);
        const auto found = look_up(Names(node.inputs.begin(), node.inputs.end()));
        const Items* inputs = std::get_if<Items>(&found);
        if (entry == nullptr || inputs == nullptr) {
            std::vector<Blocked> causes;
            if (inputs == nullptr) causes.push_back(std::get<Blocked>(found));
            add_missing_operators(node, causes);
            return import_.obstacles.following(std::move(causes));
        }
        try {
            return decompose(node, *entry, *inputs, needed);
        } catch (const Error& error) {
            return import_.obstacles.failure(error.within(describe(node, *inputs)));
        } catch (const BlockedSubgraph& blocked) {
            return blocked.cause;
        }
    }

    void import_node(const OnnxNode& node, const NameSet& needed) {
        const auto outputs = outputs_of(node, needed);
        const Items* items = std::get_if<Items>(&outputs);
        for (size_t i = 0; i < node.outputs.size(); ++i) {
            bind(node.outputs[i], items != nullptr ? Binding((*items)[i]) : std::get<Blocked>(outputs));
        }
    }

    Import& import_;
    const OnnxGraph& source_;
    Scope* outer_;
    Capture capture_;
    std::unordered_map<std::string_view, const OnnxValue*> inputs_;
    std::unordered_map<std::string_view, Value> fed_;
    std::unordered_map<std::string_view, const Weight*> weights_;
    std::unordered_map<std::string_view, Binding> bindings_;
};

std::variant<Computation, std::vector<Error>> try_import(Graph& graph, const OnnxGraph& source,
                                                         const ImportOptions& options,
                                                         const Intercept& intercept = {}) {
    Import import{graph, options, intercept};
    Scope scope(import, source, nullptr);
    scope.declare_interface();
    const auto results = scope.compute(Names(options.wanted.begin(), options.wanted.end()));
    if (const auto* blocked = std::get_if<Blocked>(&results)) return import.obstacles.behind(*blocked);

    Computation computation{.updates = std::move(import.updates)};
    for (const std::string& name : options.wanted) {
        const Value value = scope.value_if_read(name);
        if (!value) return std::vector{unsupported("'{}' is not a tensor, so it cannot be a result", name)};
        computation.outputs.push_back({name, value});
    }
    for (const OnnxValue& input : source.inputs) {
        if (const Value value = scope.input_if_read(input.name)) computation.inputs.push_back(value);
    }
    for (const Weight& weight : options.parameters) {
        const Value value = scope.value_if_read(weight.name);
        if (value && !weight.tie) computation.state.push_back(value);
    }
    try {
        return computation.with_results(import.selections.padded(computation.results()));
    } catch (const Error& error) {
        return std::vector{error};
    }
}

}  // namespace

Computation import_graph(Graph& graph, const OnnxGraph& source, const ImportOptions& options) {
    return import_graph(graph, source, options, {});
}

Computation import_graph(Graph& graph, const OnnxGraph& source, const ImportOptions& options,
                         const Intercept& intercept) {
    auto result = try_import(graph, source, options, intercept);
    if (auto* computation = std::get_if<Computation>(&result)) return std::move(*computation);
    const auto& errors = std::get<std::vector<Error>>(result);
    if (errors.size() == 1) throw Error(errors.front());
    std::string message = fmt::format("the graph has {} obstacles:", errors.size());
    for (const Error& error : errors) message += fmt::format("\n  {}", error.what());
    throw Error(errors.front().fault(), message);
}

std::vector<Error> find_obstacles(const OnnxGraph& source, const ImportOptions& options) {
    Graph graph;
    const auto result = try_import(graph, source, options);
    const auto* errors = std::get_if<std::vector<Error>>(&result);
    return errors != nullptr ? *errors : std::vector<Error>();
}

std::vector<SupportedOperator> supported_operators() {
    std::vector<SupportedOperator> all;
    for (const TableEntry& entry : operator_table()) {
        all.push_back({std::string(entry.domain), std::string(entry.op_type),
                       entry.differentiable == Differentiable::Yes});
    }
    return all;
}

}  // namespace ortrain
