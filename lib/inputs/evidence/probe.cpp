#include "inputs/evidence/probe.h"

#include "base/machine.h"
#include "ops/ops.h"
#include "program/lower.h"
#include "runtime/providers.h"

namespace ortrain {
namespace {

/// Two where the model allows it, since some squeeze a batch of one away.
int64_t batch_size_for(const BatchSize& batch) {
    if (batch.widened) return 1;
    return batch.fixed ? batch.largest_part() : std::min<int64_t>(batch.largest_part(), 2);
}

double elements_of(Value value) { return static_cast<double>(product(value.shape()).constant()); }

}  // namespace

Probe::Probe(const Examples& examples, int threads, const Question& question)
    : examples_(examples),
      threads_(threads),
      batch_size_(batch_size_for(examples.batch)),
      values_(question(graph_, examples.options_for(batch_size_, true))) {}

double Probe::flops() const {
    double total = 0;
    for (const Node* node : nodes_behind(values_)) {
        const auto extent = [&](int input, int axis) { return node->input(input).dim(axis).constant(); };
        if (node->as<op::MatMul>()) total += 2 * elements_of(node->output()) * extent(0, -1);
        if (node->as<op::Conv>())
            total += 2 * elements_of(node->output()) * elements_of(node->input(1)) / extent(1, 0);
    }
    return total;
}

std::vector<Rows> Probe::sample(int64_t most, int64_t times) const {
    const auto affordable = static_cast<int64_t>(affordable_flops / (flops() * times + 1));
    std::vector<Rows> batches(std::min(std::min(most, std::ssize(examples_.rows)) / batch_size_, affordable));
    Batches shuffled(examples_.rows, batch_size_, 0);
    for (int64_t batch = 0; batch < std::ssize(batches); ++batch) {
        const std::span<const int64_t> rows = shuffled.at(batch);
        batches[batch].assign(rows.begin(), rows.end());
    }
    return batches;
}

Tensor Probe::batch_for(const Field& field) const { return {field.dtype(), field.batch_shape(batch_size_)}; }

Tensor Probe::gather(const Field& field, const Rows& rows) const {
    const Tensor batch = batch_for(field);
    field.gather({rows}, batch.bytes());
    return batch;
}

Tensor Probe::filled(double number) const {
    Tensor batch = batch_for(input());
    for (int64_t at = 0; at < batch.size(); ++at) batch.set_number(at, number);
    return batch;
}

void Probe::compile() {
    for (const Node* node : nodes_behind(values_)) {
        if (node->as<op::Input>()) computation_.inputs.push_back(node->output());
        if (node->as<op::Parameter>()) computation_.state.push_back(node->output());
    }
    for (const Value value : values_)
        computation_.outputs.push_back({std::to_string(computation_.outputs.size()), value});
    executable_.emplace(computation_, open_provider({.threads = threads_}));
    trim_heap();
    const Plan& plan = executable_->plan();
    executor_.emplace(*executable_,
                      arena_.emplace(*executable_->provider(), plan.arena_bytes, plan.alignment));
    executor_->initialize_state(computation_.state);
}

std::vector<Tensor> Probe::run(const Tensor& batch, const Rows& rows) {
    if (!executor_) compile();
    for (const Value port : computation_.inputs) {
        const Field& field = examples_.field_for(port);
        const Tensor fed = &field == &input() ? batch : rows.empty() ? batch_for(field) : gather(field, rows);
        executor_->write(label_of(port), fed.reshaped(to_extents(port.shape())));
    }
    if (executor_->has_input(random_key_port)) executor_->write(random_key_port, Tensor(DType::I64, {2}));
    executor_->run();
    std::vector<Tensor> results;
    for (const Computation::Output& output : computation_.outputs)
        results.push_back(executor_->read_output(output.name));
    return results;
}

std::optional<size_t> lone_input_of(const Examples& examples) {
    const std::vector<FieldSpec>& inputs = examples.inputs;
    if (std::ssize(inputs) - std::ranges::count(inputs, labels_name, &FieldSpec::name) != 1)
        return std::nullopt;
    return inputs.front().name == labels_name ? 1 : 0;
}

Values values_named(Graph& graph, const ModelSetup& setup, const ObjectiveOptions& options, Names names) {
    Values values;
    for (const Computation::Output& output :
         setup.module().with_outputs(std::move(names)).call(graph, options.call).outputs)
        values.push_back(output.value);
    return values;
}

}  // namespace ortrain
