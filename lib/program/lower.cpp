#include "program/lower.h"

#include <algorithm>
#include <unordered_set>

#include "ops/scan.h"
#include "ops/sources.h"
#include "program/builder.h"
#include "program/layout.h"
#include "program/rules.h"

namespace ortrain {
namespace {

bool is_port(const Node& node) {
    return node.as<op::Input>() || node.as<op::Parameter>() || node.as<op::State>();
}

/// With the optimizer's last. A rewrite renews only some nodes, so their ids alone might put it first.
std::vector<const Node*> nodes_in_order(Inputs results) {
    std::vector<const Node*> nodes = nodes_behind(results);
    std::unordered_set<const Node*> early;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
        if ((*node)->origin->phase != Phase::Update) early.insert(*node);
        if (!early.contains(*node)) continue;
        for (const Value input : (*node)->inputs) early.insert(&input.node());
    }
    std::ranges::stable_partition(nodes, [&](const Node* node) { return early.contains(node); });
    return nodes;
}

class Lowering {
public:
    explicit Lowering(const Computation& computation) : computation_(computation) {}

    Program run() && {
        for (const Value value : computation_.state) {
            const bool weight = made_by<op::Parameter>(value);
            program().state.push_back(
                declare(value, weight ? BufferKind::Parameter : BufferKind::OptimizerState));
        }
        for (const Value value : computation_.inputs)
            program().inputs.push_back(declare(value, BufferKind::Input));

        const Values results = computation_.results();
        const std::vector<const Node*> nodes = nodes_in_order(results);
        wanted_ = find_wanted_orders(nodes, results);
        note_loop_results(results);
        for (const Node* node : nodes) note_loop_results(node->inputs);
        for (const Node* node : nodes) visit(*node);

        for (const auto& [name, value] : computation_.outputs) publish(name, value);
        store_updates();
        return std::move(program());
    }

private:
    Program& program() { return builder_.program(); }

    Port declare(Value value, BufferKind kind) {
        Port port = builder_.add_port(label_of(value), kind, value.dtype(), to_extents(value.shape()));
        views_.emplace(value, view_of(port));
        return port;
    }

    void note_loop_results(Inputs read) {
        for (const Value value : read) {
            if (!made_by<op::Scan>(value)) continue;
            std::vector<bool>& is_read = loop_results_[&value.node()];
            is_read.resize(value.node().types.size());
            is_read[value.index()] = true;
        }
    }

    void visit(const Node& node) {
        const Value result = node.output();
        if (is_port(node)) {
            if (!views_.contains(result)) bug(fmt::format("{} is used but not declared", label_of(result)));
            return;
        }
        builder_.set_origin(*node.origin);
        Site site{builder_, node, {}, result.dtype(), to_extents(result.shape())};
        for (const Value input : node.inputs) site.inputs.push_back(views_.at(input));
        if (const auto found = wanted_.find(result); found != wanted_.end()) site.wanted = &found->second;
        if (node.as<op::Scan>()) site.is_read = loop_results_.at(&node);

        const bool empty = element_count(site.shape) == 0;
        const std::vector<View> views =
            empty ? std::vector{builder_.add_temporary(site.dtype, site.shape)} : lower_node(site);
        for (int index = 0; index < std::ssize(views); ++index)
            views_.emplace(node.output(index), views[index]);
    }

    View copy_of(Value value) {
        builder_.set_origin(*value.node().origin);
        const View& view = views_.at(value);
        View copy = builder_.add_temporary(view.dtype, view.shape);
        builder_.emit_copy(view, copy);
        return copy;
    }

    /// A port is a whole temporary of its own. Fusion removes the copy where a Map made the value.
    void publish(const std::string& name, Value value) {
        builder_.set_origin(*value.node().origin);
        const View view = builder_.whole(views_.at(value));
        program().outputs.push_back({name, view.buffer, view.dtype, view.shape});
    }

    /// Last of all, so that the whole run sees the old state.
    void store_updates() {
        std::vector<View> sources;
        for (const auto& [state, value] : computation_.updates) {
            ensure(state.type() == value.type(), "an update must keep its state's type");
            const View& view = views_.at(value);
            sources.push_back(is_state(program().buffers[view.buffer].kind) ? copy_of(value) : view);
        }
        for (size_t i = 0; i < sources.size(); ++i) {
            const auto& [state, value] = computation_.updates[i];
            builder_.set_origin(*value.node().origin);
            builder_.emit_copy(sources[i], views_.at(state));
        }
    }

    const Computation& computation_;
    ProgramBuilder builder_;
    WantedOrders wanted_;
    std::unordered_map<const Node*, std::vector<bool>> loop_results_;
    std::unordered_map<Value, View> views_;
};

}  // namespace

Program lower(const Computation& computation) {
    const auto lowers = [](const Node& node) { return is_port(node) || has_lowering(node); };
    const Computation expanded = computation.with_results(expand_unless(computation.results(), lowers));
    return Lowering(expanded).run();
}

}  // namespace ortrain
