#pragma once

#include "runtime/executor.h"
#include "train/steps.h"

namespace ortrain {

struct Evaluation {
    double loss = 0;
    std::optional<double> accuracy;    ///< of the first head that classifies
    std::optional<double> macro_f1;    ///< over the classes that occur or are predicted
    std::optional<double> perplexity;  ///< of the first causal-lm head
    int64_t examples = 0;
    bool is_empty = true;            ///< every label was ignored
    std::vector<int64_t> confusion;  ///< square, with a row for each actual class. Empty for over 256 classes
};

/// Adds up what evaluation steps give.
class Scores {
public:
    /// For steps like this one.
    Scores(const Step& step, const Settings& settings);

    /// After a run, which counts so many times.
    void add(const Step& step, const Executor& executor, double times = 1);

    /// Adds the other ranks' batches.
    void join(World& world);

    Evaluation evaluation() const;

private:
    enum Term : uint8_t { Sum, Count, Weight, Correct, Terms };
    enum Tally : uint8_t { Hits, Predicted, Actual, Tallies };

    void add_classes(const Tensor& predicted, const Tensor& actual, double times);
    std::optional<double> macro_f1() const;

    std::vector<Head> heads_;
    std::optional<size_t> classifier_;  ///< the head whose classes are tallied
    int64_t classes_ = 0;
    int64_t ignored_;
    double examples_ = 0;
    std::vector<double> terms_;    ///< by head, then by Term
    std::vector<double> tallies_;  ///< by class, then by Tally
    std::vector<double> confusion_;
};

}  // namespace ortrain
