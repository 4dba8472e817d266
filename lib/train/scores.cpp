#include "train/scores.h"

#include <cmath>

namespace ortrain {

Scores::Scores(const Step& step, const Settings& settings)
    : heads_(step.heads),
      ignored_(settings.classes.ignored.value_or(ignored_label)),
      terms_(heads_.size() * Terms) {
    constexpr int64_t most_confused_classes = 256;
    for (size_t i = 0; i < heads_.size() && !classifier_; ++i) {
        if (std::ranges::count(step.computation.outputs, head_port(i, "predicted"),
                               &Computation::Output::name) == 0)
            continue;
        const Head& head = heads_[i];
        classifier_ = i;
        classes_ = head.kind == LossKind::BceLogits ? 2 : head.prediction.dim(head.class_axis).constant();
    }
    tallies_.resize(classes_ * Tallies);
    if (classes_ <= most_confused_classes) confusion_.resize(classes_ * classes_);
}

void Scores::add(const Step& step, const Executor& executor, double times) {
    examples_ += times * step.batch_size;
    for (size_t i = 0; i < heads_.size(); ++i) {
        const auto read = [&](std::string_view what) { return executor.read_output(head_port(i, what)); };
        double* terms = &terms_[i * Terms];
        terms[Sum] += times * read("sum").number();
        terms[Count] += times * read("count").number();
        terms[Weight] += times * read(heads_[i].terms.weight ? "weight" : "count").number();
        if (heads_[i].terms.correct) terms[Correct] += times * read("correct").number();
        if (classifier_ == i) add_classes(read("predicted"), read("actual"), times);
    }
}

void Scores::add_classes(const Tensor& predicted, const Tensor& actual, double times) {
    const std::span guesses = predicted.elements<const int64_t>();
    const std::span labels = actual.elements<const int64_t>();
    const bool ignores = heads_[*classifier_].kind == LossKind::CrossEntropy;
    for (size_t i = 0; i < labels.size(); ++i) {
        if (labels[i] < 0 || labels[i] >= classes_ || (ignores && labels[i] == ignored_)) continue;
        tallies_[labels[i] * Tallies + Hits] += guesses[i] == labels[i] ? times : 0;
        tallies_[guesses[i] * Tallies + Predicted] += times;
        tallies_[labels[i] * Tallies + Actual] += times;
        if (!confusion_.empty()) confusion_[labels[i] * classes_ + guesses[i]] += times;
    }
}

void Scores::join(World& world) {
    world.sum({&examples_, 1});
    for (std::vector<double>* numbers : {&terms_, &tallies_, &confusion_}) {
        if (!numbers->empty()) world.sum(*numbers);
    }
}

std::optional<double> Scores::macro_f1() const {
    double sum = 0;
    int64_t seen = 0;
    for (int64_t each = 0; each < classes_; ++each) {
        const double* tally = &tallies_[each * Tallies];
        if (tally[Predicted] + tally[Actual] < 0.5) continue;
        sum += 2 * tally[Hits] / (tally[Predicted] + tally[Actual]);
        ++seen;
    }
    return seen > 0 ? std::optional(sum / seen) : std::nullopt;
}

Evaluation Scores::evaluation() const {
    Evaluation result{.macro_f1 = macro_f1(), .examples = std::llround(examples_)};
    for (const double count : confusion_) result.confusion.push_back(std::llround(count));
    for (size_t i = 0; i < heads_.size(); ++i) {
        const double* terms = &terms_[i * Terms];
        if (terms[Count] < 0.5) continue;
        result.is_empty = false;
        const double loss = terms[Weight] > 0 ? terms[Sum] / terms[Weight] : 0;
        result.loss += heads_[i].weight * loss;
        if (heads_[i].terms.correct && !result.accuracy)
            result.accuracy = std::round(terms[Correct]) / std::round(terms[Count]);
        if (heads_[i].kind == LossKind::CausalLm && !result.perplexity) result.perplexity = std::exp(loss);
    }
    return result;
}

}  // namespace ortrain
