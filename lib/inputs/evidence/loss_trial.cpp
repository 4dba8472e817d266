#include "inputs/evidence/loss_trial.h"

#include <cmath>
#include <numeric>

#include "ops/ops.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

double mean_of(const std::vector<double>& numbers) {
    return std::reduce(numbers.begin(), numbers.end()) / std::ssize(numbers);
}

double surprise(double share) { return share > 0 ? -share * std::log(share) : 0; }

double entropy_of(const std::vector<double>& classes) {
    std::map<double, double> shares;
    for (const double each : classes) shares[each] += 1.0 / std::ssize(classes);
    double entropy = 0;
    for (const auto& [each, share] : shares) entropy += surprise(share);
    return entropy;
}

/// Of answering the mean of these labels every time.
double loss_of_mean(const std::vector<double>& labels, const Loss& loss) {
    const double mean = mean_of(labels);
    if (loss.labels == LabelKind::Binary) return surprise(mean) + surprise(1 - mean);
    Graph graph;
    const Value actual = constant(graph, Tensor::of({std::ssize(labels)}, labels));
    return evaluate(loss.terms({full(graph, actual.type(), mean), actual}).mean()).number();
}

}  // namespace

LossTrial::LossTrial(const Task& task, const Examples& examples, int threads, int64_t ways, int64_t most)
    : examples_(examples), probe_(examples, threads, [&](Graph& graph, const ObjectiveOptions& options) {
          const Objective objective = build_objective(graph, task, options);
          head_ = objective.answers.front().terms.sum ? objective.answers.front() : objective.heads.front();
          return Values{head_.terms.mean()};
      }) {
    batches_ = probe_.sample(most, ways);
}

const Field& LossTrial::labels() const {
    return head_.labels ? examples_.field_for(head_.labels)
                        : *std::ranges::find(examples_.fields, labels_name, &Field::name);
}

const Loss& LossTrial::loss() const {
    return head_.loss ? *head_.loss : is_float(labels().dtype()) ? mse_loss : cross_entropy_loss;
}

double LossTrial::baseline() const {
    // A few places of an example speak for all, where it has as many labels as an image has pixels.
    constexpr int64_t most_places = 64;
    const int64_t width = element_count(labels().shape());
    std::vector<std::vector<double>> places(std::min(width, most_places));
    for (const Rows& rows : batches_) {
        const Tensor batch = probe_.gather(labels(), rows);
        for (int64_t start = 0; start < batch.size(); start += width) {
            for (int64_t place = 0; place < std::ssize(places); ++place)
                places[place].push_back(batch.number(start + place * width / std::ssize(places)));
        }
    }
    double sum = 0;
    if (classifies() && is_float(labels().dtype())) {  // each example has a share of every class
        for (const std::vector<double>& place : places) sum += surprise(mean_of(place));
        return sum * width / std::ssize(places);
    }
    for (const std::vector<double>& place : places)
        sum += classifies() ? entropy_of(place) : loss_of_mean(place, loss());
    return sum / std::ssize(places);
}

double LossTrial::loss_on(const Field& field, const std::function<void(Tensor&)>& change) {
    double sum = 0;
    for (const Rows& rows : batches_) {
        Tensor batch = probe_.gather(field, rows);
        if (change) change(batch);
        sum += probe_.run(batch, rows).front().number();
    }
    return std::isnan(sum) ? INFINITY : sum / std::ssize(batches_);
}

}  // namespace ortrain
