#pragma once

#include "report/log_file.h"
#include "train/progress.h"

namespace ortrain {

/// Writes a run's scalars to a new event file in a folder, for TensorBoard.
class TensorBoardLog final : public Observer {
public:
    explicit TensorBoardLog(std::filesystem::path folder) : folder_(std::move(folder)) {}

    void on_start(int64_t resumed_steps) override;
    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

private:
    std::filesystem::path folder_;
    std::optional<LogFile> file_;
};

}  // namespace ortrain
