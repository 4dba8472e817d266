#pragma once

#include "report/log_file.h"
#include "train/progress.h"

namespace ortrain {

/// Writes a run's events as JSON Lines.
class MetricsFile final : public Observer {
public:
    explicit MetricsFile(std::filesystem::path path) : path_(std::move(path)) {}

    /// Keeps the lines that an earlier run wrote of those steps, and no others.
    void on_start(int64_t resumed_steps) override;
    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

private:
    std::filesystem::path path_;
    std::optional<LogFile> file_;
};

}  // namespace ortrain
