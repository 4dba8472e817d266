#pragma once

#include <memory>

#include "runtime/providers.h"
#include "train/dealer.h"
#include "train/input_scaling.h"

namespace ortrain {

/// Everything beside the task that decides what is compiled, and so how much memory a run takes.
struct JobOptions {
    std::filesystem::path data;  ///< empty for synthetic data
    std::filesystem::path validation_data;
    std::optional<double> validation_split;
    DataOptions format;
    uint64_t seed = 0;
    Sizes sizes;
    int64_t accumulated = 1;  ///< parts of each rank's share of a batch
    Optimizer optimizer;
    DataParallel parallel;
    ProviderOptions provider;
    int64_t alignment = default_alignment;

    /// Steps give up time to stay within it. A job that cannot is an Error of the kind Limit.
    std::optional<int64_t> max_memory;

    /// Takes the largest batch that fits that, or else the machine, and gives up nothing for it.
    bool largest_batch = false;
};

/// A task fitted to its data and compiled for every shape that it will meet. It has allocated no arena yet,
/// so `plan` stops here.
class Job {
public:
    /// One trip through some examples.
    struct Pass {
        Examples examples;
        Division division;
        Work work = Work::Train;  ///< on each part
        int64_t fillers =
            0;  ///< copies of the last example, which fill the last batch of a model that fixes it
        std::map<std::tuple<Work, int64_t, int64_t, int64_t>, const Step*> steps;

        const Step& step_for(Work kind, const Part& part = {}) const {
            return *steps.at({kind, part.first, part.examples, part.length});
        }
    };

    static Job for_training(Task task, const JobOptions& options, const Log& log);

    /// Has no training pass, and evaluates or predicts on `options.data`.
    static Job for_inference(Task task, Work work, const JobOptions& options, const Log& log);

    const Task& task() const { return steps_->task(); }
    const Steps& steps() const { return *steps_; }
    const JobOptions& options() const { return options_; }
    const std::optional<Pass>& training() const { return training_; }
    const std::optional<Pass>& inference() const { return inference_; }

    /// On the largest part of a full batch.
    const Step& main_step() const { return steps_->all().front(); }

    /// Every file that it reads, which no output may take the place of.
    std::vector<std::filesystem::path> files() const;

    /// The same job for that rank, with another batch size and no budget.
    Job with_batch_size(int64_t batch_size, int rank) const;

private:
    Job(Task task, const JobOptions& options);

    Examples read(const ExampleSource& source, const Log& log);
    void build(Examples training, std::optional<Examples> held_out, const Log& log);
    Pass plan_training(Examples examples, const Log& log);
    Pass plan_inference(Examples examples, Work work, const Log& log);
    void add_steps(Pass& pass);
    void compile(const Log& log);
    void economise(int64_t max_memory);

    JobOptions options_;
    std::unique_ptr<Steps> steps_;
    std::optional<Pass> training_;
    std::optional<Pass> inference_;
};

}  // namespace ortrain
