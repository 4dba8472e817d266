#pragma once

#include "train/feeder.h"
#include "train/job.h"
#include "train/scores.h"
#include "train/session.h"

namespace ortrain {

/// A job at work: it takes its batches through a Session. The job and the World must outlive it, and all
/// ranks make the same calls.
class Runner {
public:
    explicit Runner(const Job& job, World* world = nullptr);

    struct Trained : Outcome {
        int64_t examples = 0;     ///< of all ranks
        double data_seconds = 0;  ///< spent gathering them, or waiting for that
        std::string culprit;      ///< of a loss that is not finite, where one process could find it
    };

    /// Steps count from 1. The number and the job's seed decide the batch and the random numbers.
    Trained train(int64_t step, const Rates& rates, Profile* profile = nullptr);

    /// Goes once through the job's inference pass.
    Evaluation evaluate();

    using Visit = std::function<void(const Part&, const Step&, const Executor&)>;

    /// The same, with a visit after each of this rank's batches.
    void infer(const Visit& visit);

    Session& session() { return session_; }

private:
    std::vector<double> count_totals(const Deal& deal);
    void take_out_fillers(Scores& scores);

    const Job& job_;
    Session session_;
    std::optional<Dealer> dealer_;
    std::optional<Feeder> feeder_;
};

}  // namespace ortrain
