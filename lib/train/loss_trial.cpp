#include "train/loss_trial.h"

#include <cmath>
#include <numeric>

#include "ops/ops.h"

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
double loss_of_mean(const std::vector<double>& labels, LossKind kind) {
    const double mean = mean_of(labels);
    if (kind == LossKind::BceLogits) return surprise(mean) + surprise(1 - mean);
    double sum = 0;
    for (const double label : labels) {
        const double miss = std::abs(label - mean);
        const double huber = miss < 1 ? miss * miss / 2 : miss - 0.5;
        sum += kind == LossKind::L1 ? miss : kind == LossKind::Huber ? huber : miss * miss;
    }
    return sum / std::ssize(labels);
}

}  // namespace

LossTrial::LossTrial(const Task& task, const Examples& examples, int threads, int64_t ways, int64_t most)
    : examples_(examples), probe_(examples, threads, [&](Graph& graph, const ObjectiveOptions& options) {
          head_ = build_objective(graph, task, options).heads.front();
          return Values{head_.terms.mean()};
      }) {
    batches_ = probe_.sample(most, ways);
}

const Column& LossTrial::labels() const {
    return head_.labels ? examples_.column_for(head_.labels)
                        : *std::ranges::find(examples_.columns, labels_name, &Column::name);
}

LossKind LossTrial::kind() const {
    return head_.kind.value_or(is_float(labels().dtype()) ? LossKind::Mse : LossKind::CrossEntropy);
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
        sum += classifies() ? entropy_of(place) : loss_of_mean(place, kind());
    return sum / std::ssize(places);
}

double LossTrial::loss(const Column& column, const std::function<void(Tensor&)>& change) {
    double sum = 0;
    for (const Rows& rows : batches_) {
        Tensor batch = probe_.gather(column, rows);
        if (change) change(batch);
        sum += probe_.run(batch, rows).front().number();
    }
    return std::isnan(sum) ? INFINITY : sum / std::ssize(batches_);
}

bool is_labelled(const Examples& examples) { return examples.columns.size() > 1; }

}  // namespace ortrain
