#include "engine/surveyor.h"

#include "ops/sources.h"
#include "transform/fold.h"

namespace ortrain {
namespace {

/// The survey with `convert` applied to each of its members, in a fixed order.
template <class To>
TokenSurvey<To> converted(const TokenSurvey<Value>& survey, const auto& convert) {
    TokenSurvey<To> result{convert(survey.is_read)};
    for (const Value reach : survey.reaches) result.reaches.push_back(convert(reach));
    if (!survey.traits) return result;
    result.traits.emplace();
    for (const Value trait : *survey.traits) result.traits->push_back(convert(trait));
    return result;
}

}  // namespace

double PackedBatch::fill() const {
    int64_t tokens = 0;
    int64_t positions = 0;
    for (const auto& [grid, order] : orders) {
        tokens += std::ssize(order.sources);
        positions += token_capacity(grid, 0);
    }
    return static_cast<double>(tokens) / static_cast<double>(positions);
}

int PackedBatch::halvings() const {
    constexpr int most = 4;
    constexpr int64_t least_room = 16;  // a list of one token would have no axis of its own
    const auto fits = [&](int halvings) {
        return std::ranges::all_of(orders, [&](const auto& entry) {
            return token_capacity(entry.first, halvings) >=
                   std::max(std::ssize(entry.second.sources), least_room);
        });
    };
    int halvings = most;
    while (halvings > 0 && !fits(halvings)) --halvings;
    return halvings;
}

Feed PackedBatch::feed(Feed padded, int halvings) const {
    Feeds lists;
    for (const auto& [grid, order] : orders) lists.merge(packing_feeds(grid, order, halvings));
    padded.spec.halvings = halvings;
    padded.write = [lists, write = padded.write](const Step& step, Executor& executor) {
        write(step, executor);
        for (const auto& [name, tensor] : lists) executor.write(name, tensor);
    };
    return padded;
}

Surveyor::Surveyor(TokenPacking packing, const std::shared_ptr<Provider>& provider)
    : packing_(std::move(packing)), step_{{}, Work::Survey} {
    Computation& survey = step_.computation;
    for (const auto& [grid, values] : packing_.surveys()) {
        converted<Value>(values, [&](Value value) {
            return survey.outputs.emplace_back(std::to_string(survey.outputs.size()), value).value;
        });
    }
    survey = survey.with_results(fold_constants(survey.results()));
    for (const Node* node : nodes_behind(survey.results())) {
        if (node->as<op::Input>()) step_.data.push_back(node->output());
    }
    survey.inputs = step_.data;
    step_.executable = std::make_unique<Executable>(survey, provider);
}

PackedBatch Surveyor::survey(const Feed& feed) const {
    const Executable& executable = *step_.executable;
    Arena arena(*executable.provider(), executable.plan().arena_bytes, executable.plan().alignment);
    Executor executor(executable, arena);
    feed.write(step_, executor);
    executor.run();

    PackedBatch batch;
    int next = 0;
    const auto read = [&](Value) { return executor.read_output(std::to_string(next++)); };
    for (const auto& [grid, values] : packing_.surveys())
        batch.orders[grid] = order_tokens(converted<Tensor>(values, read));
    return batch;
}

int64_t Surveyor::bytes() const {
    int64_t bytes = step_.executable->plan().arena_bytes;
    for (const Value output : step_.computation.results()) bytes += bytes_of(output);
    return bytes;
}

}  // namespace ortrain
