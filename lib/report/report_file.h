#pragma once

#include "report/report_page.h"
#include "train/loop.h"

namespace ortrain {

/// Records a run for --report. The plan and the options must outlive it.
class ReportFile final : public Observer {
public:
    ReportFile(std::filesystem::path path, const TrainingPlan& plan, const LoopOptions& options)
        : path_(std::move(path)), plan_(plan), options_(options) {}

    void on_start(int64_t resumed_steps) override;
    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

    void write(const RunReport& report, std::vector<Gallery> galleries);

private:
    Fingerprint settings_of(const RunReport& report) const;

    std::filesystem::path path_;
    const TrainingPlan& plan_;
    const LoopOptions& options_;
    Fingerprint identity_;
    RunRecord record_;
};

}  // namespace ortrain
