#include "transform/data_parallel.h"

#include <utility>

#include "ops/collective.h"
#include "ops/ops.h"
#include "program/multi_tensor.h"

namespace ortrain {
namespace {

int64_t elements_of(Value value) { return product(value.shape()).constant(); }

}  // namespace

std::pair<int64_t, int64_t> DataParallel::share_of(int64_t elements) const {
    const int64_t first = std::min(rank * share_size(elements), elements);
    return {first, std::min(share_size(elements), elements - first)};
}

bool is_small_state(Value state) { return elements_of(state) > 1 && bytes_of(state) <= small_state_bytes; }

CollectiveBuilder::CollectiveBuilder(Graph& graph, const DataParallel& parallel)
    : parallel_(parallel), token_(scalar(graph, DType::I64, 0)) {}

void CollectiveBuilder::sum_gradients(std::span<Trainee> trainees, std::span<const int> readiness,
                                      Values& others) {
    std::vector<Value*> bucket;
    int64_t bytes = 0;
    for (const int index : readiness) {
        Trainee& trainee = trainees[index];
        if (parallel_.is_sharded(elements_of(trainee.weights))) {
            shard(trainee);
        } else if (!is_small_state(trainee.weights)) {
            const Value gradient = trainee.gradient;
            const int64_t sent =
                sends_bf16() ? elements_of(gradient) * size_of(DType::BF16) : bytes_of(gradient);
            if (bytes + sent > parallel_.bucket_bytes) {
                sum_in_place(std::exchange(bucket, {}), parallel_.reduce_dtype);
                bytes = 0;
            }
            bucket.push_back(&trainee.gradient);
            bytes += sent;
        }
    }
    // The rest is too small to gain from bfloat16, and running statistics would lose their small changes.
    if (sends_bf16()) sum_in_place(std::exchange(bucket, {}), DType::BF16);
    // Their one update would keep every bucket alive. In the state's order, it reads them where they lie.
    for (Trainee& trainee : trainees) {
        if (!trainee.is_share && is_small_state(trainee.weights)) bucket.push_back(&trainee.gradient);
    }
    for (Value& other : others) bucket.push_back(&other);
    sum_in_place(bucket, DType::F32);
}

Values CollectiveBuilder::sum(const Values& values) { return add(CollectiveKind::AllReduce, values); }

Value CollectiveBuilder::gather(Value share, const Shape& shape) {
    const Value all = add(CollectiveKind::AllGather, {share}).front();
    return reshape(slice(all, 0, 0, product(shape)), shape);
}

Values CollectiveBuilder::add(CollectiveKind kind, Values operands, DType dtype) {
    Graph& graph = token_.graph();
    const OriginScope origin(graph, {fmt::format("collective {}", ++count_), Phase::Update});
    if (dtype == DType::F32 && std::ranges::count(operands, DType::F64, &Value::dtype) > 0)
        dtype = DType::F64;
    Values inputs;
    for (const Value operand : operands) inputs.push_back(cast(operand, dtype));
    inputs.push_back(token_);
    const Values results = graph.add(op::Collective{kind, parallel_.ranks}, inputs).node().outputs();
    token_ = results.back();
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = cast(results[i], operands[i].dtype());
    return operands;
}

void CollectiveBuilder::sum_in_place(const std::vector<Value*>& bucket, DType dtype) {
    Values values;
    for (const Value* value : bucket) {
        if (elements_of(*value) > 0) values.push_back(*value);
    }
    if (values.empty()) return;
    const Values sums = add(CollectiveKind::AllReduce, values, dtype);
    auto next = sums.begin();
    for (Value* value : bucket) {
        if (elements_of(*value) > 0) *value = *next++;
    }
}

void CollectiveBuilder::shard(Trainee& trainee) {
    const OriginScope origin(token_.graph(), {trainee.name, Phase::Update});
    const int64_t elements = elements_of(trainee.weights);
    const int64_t size = parallel_.share_size(elements);
    const auto [first, count] = parallel_.share_of(elements);
    const Value padded = pad_axis(flatten(trainee.gradient), 0, 0, size * parallel_.ranks - elements);
    trainee.gradient = add(CollectiveKind::ReduceScatter, {padded}, parallel_.reduce_dtype).front();
    trainee.weights = pad_axis(slice(flatten(trainee.weights), 0, first, count), 0, 0, size - count);
    trainee.is_share = true;
}

}  // namespace ortrain
