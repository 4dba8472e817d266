#pragma once

#include <cstdio>

#include "train/progress.h"

namespace ortrain {

/// Writes a run's events as JSON Lines, each flushed as it comes so that another program can follow.
class MetricsFile final : public Observer {
public:
    explicit MetricsFile(std::filesystem::path path) : path_(std::move(path)) {}

    /// Keeps the lines that an earlier run wrote of those steps, and no others.
    void on_start(int64_t resumed_steps) override;
    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

private:
    void append(const std::string& line);

    struct Closer {
        void operator()(std::FILE* file) const { std::fclose(file); }
    };

    std::filesystem::path path_;
    std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace ortrain
