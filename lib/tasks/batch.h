#pragma once

#include "losses/head.h"
#include "model/module.h"

namespace ortrain {

/// The batches that an objective is built for.
struct ObjectiveOptions {
    CallOptions call;               ///< its shapes are those of the fields that the modules read
    std::set<std::string> offered;  ///< the fields that the data has. None for synthetic data
    bool has_loss = true;           ///< or only predictions
    int64_t other_examples = 0;     ///< in the other parts, for a loss that spans a divided batch
};

/// Rows that a loss compares across a divided batch.
struct SharedRows {
    Value own;
    Value others;  ///< an op::Input: those of the later parts, then those of the earlier ones
};

/// A batch as a task sees it. It notes the fields that are read, and the state of the modules that are
/// called.
class Batch {
public:
    Batch(Graph& graph, const ObjectiveOptions& options) : graph_(graph), options_(options) {}

    Graph& graph() const { return graph_; }
    const ObjectiveOptions& options() const { return options_; }
    bool offers(std::string_view name) const { return options_.offered.contains(std::string(name)); }

    /// One that is read already, or else a new one of that type.
    Value field(const std::string& name, const Type& type);

    /// No value where nothing reads it yet.
    Value find(std::string_view name) const;

    /// For a field that turns out to be of no use.
    void drop(Value field) { std::erase(forward_.inputs, field); }

    /// Adds an op::Parameter that no module has to the state, and returns it.
    Value weight(Value parameter) { return forward_.state.emplace_back(parameter); }

    /// The module's outputs. An input that has no argument reads the field of its own name.
    Values call(const Module& module, const Arguments& arguments = {});

    /// The same in inference mode, as any module but the trained one has to be called.
    Values call_frozen(const Module& module, const Arguments& arguments,
                       Batching batching = Batching::AsDeclared);

    /// The rows of all examples of the whole batch, this part's first. Where the batch is divided, the others
    /// are constants from a forward pass of their own, so the parts' gradients add up to that of the whole
    /// (GradCache: Gao et al., 2021).
    Value whole(Value rows);

    /// This part's terms, of a loss for each row of whole().
    LossTerms own_terms(Value losses) const;

    /// Without outputs.
    const Computation& forward() const { return forward_; }
    const std::vector<SharedRows>& shared() const { return shared_; }

private:
    Values join(const Module& module, CallOptions options, const Arguments& arguments);

    Graph& graph_;
    const ObjectiveOptions& options_;
    Computation forward_;
    std::vector<SharedRows> shared_;
    uint32_t calls_ = 0;
};

}  // namespace ortrain
