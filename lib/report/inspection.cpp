#include "report/inspection.h"

#include "grad/training_graph.h"
#include "model/edits.h"
#include "model/shapes.h"
#include "tasks/backward.h"
#include "tasks/next_tokens.h"

namespace ortrain {
namespace {

using Status = Inspection::Status;

Inspection::Stored judge(const Weight& weight, const Task& task) {
    if (const auto& tie = weight.tie) {
        return {weight, Status::Tied,
                fmt::format("{} of '{}'", tie->transposed ? "the transpose" : "a copy", tie->to)};
    }
    if (task.trained.contains(weight.name)) {
        const NewHead* head = task.model.new_head();
        if (head && head->has(weight.name)) return {weight, Status::Trained, "of the new head"};
        return {weight, Status::Trained, weight.role == Weight::Role::Constant ? "named by --train" : ""};
    }
    switch (weight.role) {
        case Weight::Role::Statistic: return {weight, Status::Statistic, weight.reason};
        case Weight::Role::Constant: return {weight, Status::Constant, weight.reason};
        case Weight::Role::Parameter: break;
    }
    return {weight, Status::Frozen,
            task.settings.lora.empty() ? "by --train or --freeze" : "by --lora or --freeze"};
}

/// The shapes that `run` would take without data; nothing where only data or a flag can tell them.
std::optional<InputShapes> default_shapes(const Task& task) {
    const BatchSize batch = choose_batch_size(task, {});
    const int64_t batch_size = batch.widened ? 1 : batch.examples;
    try {
        const std::vector<FieldSpec> inputs = default_examples(task, {}, batch_size, {});
        InputShapes shapes = batched(task.input_fields(inputs, {}), batch_size);
        shapes.merge(batched(inputs, batch_size));
        return shapes;
    } catch (const Error&) {
        return std::nullopt;
    }
}

class Inspector {
public:
    explicit Inspector(const Task& task)
        : task_(task), found_{task.model.graph().inputs, task.model.graph().outputs} {
        for (const Weight& weight : task.model.weights()) found_.weights.push_back(judge(weight, task));
    }

    Inspection inspect() {
        const ObjectiveOptions symbolic = training_graph_options(task_);
        std::optional<InputShapes> concrete;
        if (!task_.has_no_loss()) attempt([&] { concrete = default_shapes(task_); });
        const ObjectiveOptions options = concrete ? ObjectiveOptions{{*concrete}} : symbolic;
        if (imports(options, "")) {
            attempt([&] { follow_gradients(options); });
            attempt([&] { check_causality(task_); });
            if (concrete) imports(symbolic, "for build-grad alone, which keeps shapes symbolic: ");
        }
        return std::move(found_);
    }

private:
    void attempt(const std::function<void()>& work) {
        try {
            work();
        } catch (const Error& error) {
            found_.obstacles.emplace_back(error.what());
        }
    }

    bool imports(const ObjectiveOptions& options, const std::string& prefix) {
        const std::vector<Error> errors = task_.module().obstacles(options.call);
        for (const Error& error : errors) found_.obstacles.push_back(prefix + error.what());
        return errors.empty();
    }

    void follow_gradients(const ObjectiveOptions& options) {
        Graph graph;
        const Objective objective = build_objective(graph, task_, options);
        found_.losses = objective.descriptions();
        const Values wrt = wrt_inputs(objective.forward.inputs, task_);
        const Backward backward = differentiate(objective, task_, wrt);
        std::map<std::string, std::string> causes;
        for (const Backward::Unreached& unreached : backward.unreached)
            causes[unreached.name] = why_unreached(unreached);
        for (Inspection::Stored& stored : found_.weights) {
            if (const auto cause = causes.find(stored.weight.name); cause != causes.end()) {
                stored.status = Status::Unreached;
                stored.reason = cause->second;
            }
        }
        check_has_gradients(backward, task_);
    }

    const Task& task_;
    Inspection found_;
};

}  // namespace

std::pair<int64_t, int64_t> Inspection::count_trained() const {
    std::pair<int64_t, int64_t> count;
    for (const Stored& stored : weights) {
        if (stored.status != Status::Trained) continue;
        count.first += 1;
        count.second += stored.weight.value.size();
    }
    return count;
}

std::string_view format_as(Status status) {
    constexpr std::array<std::string_view, 6> names{"trained",   "tied",      "frozen",
                                                    "unreached", "statistic", "constant"};
    return names[static_cast<size_t>(status)];
}

Inspection inspect(const Task& task) {
    check_sizes(task, task.settings.default_sizes);
    return Inspector(task).inspect();
}

}  // namespace ortrain
