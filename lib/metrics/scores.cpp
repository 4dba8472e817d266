#include "metrics/scores.h"

#include <cmath>

namespace ortrain {

Scores::Scores(std::span<const Head> heads, std::span<const Head> answers) : terms_(heads.size() * Terms) {
    for (const Head& head : heads) {
        const LossTerms& terms = head.terms;
        weights_.push_back(head.weight);
        for (const Value term : {terms.sum, terms.count, terms.weight ? terms.weight : terms.count})
            term_outputs_.push_back(observe(term));
    }
    for (const MetricKind* kind : all_metrics()) {
        for (const Head& answer : answers) {
            const Values observed = kind->observe(answer);
            if (observed.empty()) continue;
            Running& running = metrics_.emplace_back(kind, kind->start(answer));
            for (const Value value : observed) running.outputs.push_back(observe(value));
            break;
        }
    }
}

/// Each use has an output of its own, since values that are equal for one shape may differ for another.
size_t Scores::observe(Value value) {
    outputs_.push_back({fmt::format("score{}", outputs_.size()), value});
    return outputs_.size() - 1;
}

bool Scores::gives(std::string_view score) const {
    return std::ranges::any_of(metrics_, [&](const Running& running) {
        return std::ranges::count(running.kind->scores, score, &ScoreKind::name) > 0;
    });
}

int64_t Scores::bytes_per_example() const {
    constexpr int64_t copies = 3;  // kept, on the way from other ranks, and as one matrix
    constexpr int64_t bookkeeping = 256;
    int64_t bytes = 0;
    for (const Running& running : metrics_) {
        const Value rows = outputs_[running.outputs.front()].value;
        if (running.kind->keeps_rows) bytes += bookkeeping + copies * bytes_of(rows) / rows.dim(0).constant();
    }
    return bytes;
}

void Scores::begin(const Dataset& data) {
    for (const Running& running : metrics_) running.metric->begin(data);
}

void Scores::add(const std::function<Tensor(const std::string&)>& read, std::span<const int64_t> rows,
                 double times) {
    examples_ += times * std::ssize(rows);
    for (size_t i = 0; i < terms_.size(); ++i)
        terms_[i] += times * read(outputs_[term_outputs_[i]].name).number();
    for (const Running& running : metrics_) {
        Observation batch{{}, rows, times};
        for (const size_t output : running.outputs) batch.tensors.push_back(read(outputs_[output].name));
        running.metric->update(batch);
    }
}

void Scores::merge(World& world) {
    world.sum({&examples_, 1});
    world.sum(terms_);
    for (const Running& running : metrics_) running.metric->merge(world);
}

Evaluation Scores::evaluation() const {
    Evaluation result{.examples = std::llround(examples_)};
    for (size_t head = 0; head < weights_.size(); ++head) {
        const double* terms = &terms_[head * Terms];
        if (terms[Count] < 0.5) continue;
        result.is_empty = false;
        result.loss += weights_[head] * (terms[Weight] > 0 ? terms[Sum] / terms[Weight] : 0);
    }
    for (const Running& running : metrics_) running.metric->report(result);
    return result;
}

}  // namespace ortrain
