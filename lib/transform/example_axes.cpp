#include "transform/example_axes.h"

#include <algorithm>
#include <utility>

#include "ops/attention.h"
#include "ops/ops.h"
#include "ops/scan.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

/// The elements that one index of the axis spans.
int64_t inner_size(Value x, int axis) { return product(std::span(x.shape()).subspan(axis + 1)).constant(); }

/// The axis of `x` that holds the examples, if they take turns every `stride` elements in row-major order.
std::optional<ExampleAxis> axis_with_stride(Value x, int64_t stride, int64_t batch_size) {
    for (int axis = 0; axis < x.rank(); ++axis) {
        const int64_t inner = inner_size(x, axis);
        if (inner == 0 || stride % inner != 0) continue;
        if (x.dim(axis).constant() % (stride / inner * batch_size) == 0) return {{axis, stride / inner}};
    }
    return std::nullopt;
}

/// The axes of an input that a matmul or an attention sums over.
bool is_contracted(const Node& node, int input, int axis) {
    const int from_end = node.input(input).rank() - axis;
    if (node.as<op::MatMul>()) return from_end == (input == 0 ? 1 : 2);
    const bool has_queries = input == 0 || input == 3;
    return from_end <= (has_queries ? 1 : 2);
}

bool is_index_arithmetic(const Node& node) {
    return is_integer(node.output().dtype()) &&
           (node.as<op::Pointwise>() || node.as<op::Reshape>() || node.as<op::Transpose>() ||
            node.as<op::Expand>() || node.as<op::Slice>() || node.as<op::Concat>());
}

}  // namespace

bool works_along(const Node& node, int axis) {
    const auto has = [&](const Axes& axes) { return std::ranges::count(axes, axis) > 0; };
    if (const auto* op = node.as<op::Reduce>()) return has(op->axes);
    if (const auto* op = node.as<op::Normalize>()) return has(op->axes);
    if (const auto* op = node.as<op::LogSumExp>()) return has(op->axes);
    if (const auto* op = node.as<op::Softmax>()) return op->axis == axis;
    if (const auto* op = node.as<op::LogSoftmax>()) return op->axis == axis;
    if (const auto* op = node.as<op::Cumulate>()) return op->axis == axis;
    if (const auto* op = node.as<op::TopK>()) return op->axis == axis;
    if (const auto* op = node.as<op::Pad>()) return op->before[axis] != 0 || op->after[axis] != 0;
    if (node.as<op::MaxPool>() || node.as<op::AveragePool>()) return axis >= 2;
    if (node.as<op::Conv>() || node.as<op::ConvGradInput>() || node.as<op::MaxPoolIndices>())
        return axis >= 1;
    return true;
}

std::optional<ExampleAxis> after_reshape(const Node& node, ExampleAxis before, int64_t count) {
    return axis_with_stride(node.output(), before.stride * inner_size(node.input(), before.axis), count);
}

ExampleAxes::ExampleAxes(Inputs results, int64_t batch_size, BatchNorms batch_norms)
    : batch_size_(batch_size), batch_norms_(batch_norms) {
    ensure(batch_size > 1, "it takes two examples to meet");
    analyse(results);
}

std::optional<ExampleAxis> ExampleAxes::axis_of(Value x) const {
    return varies(x) ? facts_.at(x).axis : std::nullopt;
}

const Node* ExampleAxes::meeting_behind(Value x) const { return varies(x) ? facts_.at(x).meeting : nullptr; }

void ExampleAxes::analyse(Inputs results) {
    for (const Node* node : nodes_behind(results)) {
        if (node->as<op::Input>()) facts_[node->output()] = {ExampleAxis{}};
        if (std::ranges::none_of(node->inputs, [&](Value x) { return varies(x); })) continue;
        const auto met = std::ranges::find_if(node->inputs, [&](Value x) { return meeting_behind(x); });
        const Node* meeting = met == node->inputs.end() ? nullptr : meeting_behind(*met);
        const bool is_scan = node->as<op::Scan>() != nullptr;
        if (is_scan ? !meeting && analyse_scan(*node) : product(node->output().shape()) == 0) continue;
        const Axis axis = meeting || is_scan ? Axis() : follow(*node);
        if (!axis && !meeting) meeting = node;
        for (const Value result : node->outputs()) facts_[result] = {axis, meeting};
    }
}

/// Goes through the body until its states stay as they are: one that starts as zeros gains its examples in
/// the first step. Returns whether they stay apart.
bool ExampleAxes::analyse_scan(const Node& node) {
    const op::Scan& scan = *node.as<op::Scan>();
    const Values& arguments = scan.body->arguments;
    const Values& results = scan.body->results;
    for (int i = 0; i < std::ssize(arguments); ++i) {
        facts_.erase(arguments[i]);
        Axis axis = axis_of(node.input(i));
        if (!axis) continue;
        const bool is_sequence = i >= scan.states && i < scan.states + scan.sequences;
        if (is_sequence) --axis->axis;
        if (axis->axis < 0) return false;  // it steps from one example to the next
        facts_[arguments[i]] = {axis};
    }
    for (bool has_changed = true; std::exchange(has_changed, false);) {
        analyse(results);
        if (std::ranges::any_of(results, [&](Value x) { return meeting_behind(x); })) return false;
        for (int i = 0; i < scan.states; ++i) {
            if (!varies(results[i]) || axis_of(results[i]) == axis_of(arguments[i])) continue;
            if (varies(arguments[i])) return false;
            facts_[arguments[i]] = {axis_of(results[i])};
            has_changed = true;
        }
    }
    for (int i = 0; i < std::ssize(results); ++i) {
        Axis axis = axis_of(i < scan.states ? arguments[i] : results[i]);
        if (axis && i >= scan.states) ++axis->axis;
        if (axis) facts_[node.output(i)] = {axis};
    }
    return true;
}

/// All inputs that vary must send their examples to the same place.
ExampleAxes::Axis ExampleAxes::follow(const Node& node) const {
    if (node.as<op::Gather>()) return through_gather(node);
    if (node.as<op::Scatter>()) return through_scatter(node);
    Axis agreed;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
        const Axis before = axis_of(node.input(input));
        if (!before) continue;
        const Axis after = through_input(node, input, *before);
        if (!after || (agreed && after != agreed)) return std::nullopt;
        agreed = after;
    }
    return agreed;
}

ExampleAxes::Axis ExampleAxes::through_input(const Node& node, int input, ExampleAxis examples) const {
    const auto [axis, stride] = examples;
    const auto when = [](bool holds, ExampleAxis result) { return holds ? Axis(result) : std::nullopt; };
    const auto fills_batches = [&](const Dim& count) {
        return count.constant() % (examples.stride * batch_size_) == 0;
    };
    const ExampleAxis broadcast{axis + node.output().rank() - node.input(input).rank(), stride};

    if (node.as<op::Pointwise>() || node.as<op::Expand>() || node.as<op::StopGradient>()) return broadcast;
    if (node.as<op::MatMul>() || node.as<op::Attention>())
        return when(!is_contracted(node, input, axis), broadcast);
    if (node.as<op::MaskedMatMul>()) return when(input != 1 && axis == 0, examples);
    if (node.as<op::Reshape>()) return after_reshape(node, examples, batch_size_);
    if (const auto* op = node.as<op::Transpose>())
        return {{static_cast<int>(std::ranges::find(op->axes, axis) - op->axes.begin()), stride}};
    if (const auto* op = node.as<op::Concat>()) {
        const auto is_whole = [&](Value part) { return fills_batches(part.dim(op->axis)); };
        return when(op->axis != axis || std::ranges::all_of(node.inputs, is_whole), examples);
    }
    if (const auto* op = node.as<op::Slice>()) {
        if (op->axis != axis) return examples;
        Graph& graph = *node.graph;
        const Value taken = dim_value(graph, op->start) + iota(graph, op->count) * dim_value(graph, op->step);
        const Axis found = addressed_by(taken, node.input().dim(axis).constant(), stride);
        return found ? Axis({axis, found->stride}) : std::nullopt;
    }
    if (const auto* op = node.as<op::CrossEntropy>()) {
        if (input == 1) return examples;
        return when(axis != op->class_axis, {axis > op->class_axis ? axis - 1 : axis, stride});
    }
    if (const auto* op = node.as<op::Normalize>(); op && batch_norms_ == BatchNorms::AreExempt) {
        if (op->centered && std::ssize(op->axes) < node.output().rank()) return examples;
    }
    return when(input == 0 && !works_along(node, axis), examples);
}

ExampleAxes::Axis ExampleAxes::through_gather(const Node& node) const {
    const int along = node.as<op::Gather>()->axis;
    const Value indices = node.input(1);
    const Axis table = axis_of(node.input());
    Axis chosen = axis_of(indices);
    if (table && table->axis != along) {
        if (chosen) return std::nullopt;  // every example would be read with every other's indices
        return {{table->axis < along ? table->axis : table->axis + indices.rank() - 1, table->stride}};
    }
    if (table) chosen = addressed_by(indices, node.input().dim(along).constant(), table->stride);
    return chosen ? Axis({along + chosen->axis, chosen->stride}) : std::nullopt;
}

/// The reverse of a Gather: each update must land among the elements of its own example.
ExampleAxes::Axis ExampleAxes::through_scatter(const Node& node) const {
    const int along = node.as<op::Scatter>()->axis;
    const Value indices = node.input(1);
    const Axis base = axis_of(node.input());
    const Axis updates = axis_of(node.input(2));
    const int64_t extent = node.input().dim(along).constant();

    // A base that all examples share is taken to have a stretch for each.
    ExampleAxis result = base.value_or(ExampleAxis{along, extent / batch_size_});
    if (!base && updates && updates->axis < along) result = *updates;
    if (!base && updates && updates->axis >= along + indices.rank())
        result = {updates->axis - indices.rank() + 1, updates->stride};

    ExampleAxis needed = result;
    if (result.axis != along) {
        if (varies(indices)) return std::nullopt;
        if (result.axis > along) needed.axis += indices.rank() - 1;
    } else {
        const Axis written =
            extent % batch_size_ == 0 ? addressed_by(indices, extent, result.stride) : Axis();
        if (!written) return std::nullopt;
        needed = {along + written->axis, written->stride};
    }
    return !updates || updates == needed ? Axis(result) : std::nullopt;
}

/// The axis of `indices` along which they address one example after another, within an axis of that extent
/// and stride. Indices that vary must address their own example.
ExampleAxes::Axis ExampleAxes::addressed_by(Value indices, int64_t extent, int64_t stride) const {
    const Value offsets = offsets_of(indices);
    if (!offsets || extent == 0) return std::nullopt;
    std::vector<int64_t> owners = evaluate(offsets).integers();
    for (int64_t& owner : owners) owner = (owner % extent + extent) % extent / stride % batch_size_;

    const int64_t run = std::ranges::find_if(owners, std::identity()) - owners.begin();
    if (run == 0) return std::nullopt;
    for (int64_t i = 0; i < std::ssize(owners); ++i) {
        if (owners[i] != i / run % batch_size_) return std::nullopt;
    }
    const Axis found = axis_with_stride(indices, run, batch_size_);
    return !varies(indices) || found == axis_of(indices) ? found : std::nullopt;
}

/// Indexing of several axes is spelled `example * extent + position`. This is that sum with zero for every
/// position that the data decides, since the operator keeps those within their own axis. No value where the
/// data decides everything.
Value ExampleAxes::offsets_of(Value indices) const {
    std::unordered_map<Value, Value> offsets;
    const auto offset_of = [&](Value x) {
        if (!varies(x)) return x;
        return offsets.contains(x) ? offsets.at(x) : Value();
    };
    const auto tells_places = [&](Value x) { return offset_of(x) && (varies(x) || !uniform_number(x)); };
    for (const Node* node : nodes_behind({&indices, 1})) {
        if (!varies(node->output()) || !is_index_arithmetic(*node)) continue;
        if (std::ranges::none_of(node->inputs, tells_places)) continue;
        Values inputs;
        for (const Value x : node->inputs) {
            // The conditions are those of the operator's own range checks, which hold.
            const double neutral = x.dtype() == DType::Bool ? 1 : 0;
            inputs.push_back(offset_of(x) ? offset_of(x) : full(x.graph(), x.type(), neutral));
        }
        // Wrapping a negative index round is no range check: its second choice is the usual one.
        const bool wraps = is_pointwise(node->output(), ScalarOp::Where) &&
                           is_pointwise(node->input(), ScalarOp::Less) &&
                           node->input().node().input() == node->input(2);
        offsets[node->output()] = wraps ? inputs[2] : node->graph->add(node->op, inputs);
    }
    const Value found = offset_of(indices);
    if (!found) return {};
    const auto is_unsettled = [](const Node* node) {
        return node->as<op::Input>() || node->as<op::Random>() || node->as<op::Argument>();
    };
    return std::ranges::any_of(nodes_behind({&found, 1}), is_unsettled) ? Value()
                                                                        : expand(found, indices.shape());
}

}  // namespace ortrain
