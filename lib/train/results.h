#pragma once

#include "onnx/default_output.h"
#include "train/facts.h"
#include "train/metrics.h"
#include "train/report_page.h"

namespace ortrain {

/// The files that a run leaves for its user: the model, an adapter, the metrics and the report.
class Results final : public Observer {
public:
    /// Tries every path, so that hours of training do not end in one that cannot be written. The metrics keep
    /// their lines up to `resumed_steps`.
    Results(const Job& job, const LoopOptions& options, int64_t resumed_steps, const Log& log);

    void on_step(const StepReport& step) override;
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override;
    void on_restart() override;

    /// Under the default name, another run's model first moves aside.
    void write_model(const std::map<std::string, Tensor>& weights);

    /// Says that the model that is there already is this run's own.
    void adopt_model() { default_output_.adopt(); }

    void write_report(const RunReport& report, const Facts& settings);

private:
    const Job& job_;
    const LoopOptions& options_;
    const Log& log_;
    DefaultOutput default_output_;
    std::optional<MetricsFile> metrics_;
    RunRecord record_;
};

/// Empty for synthetic data, from which no model is written.
std::filesystem::path model_output(const Job& job, const LoopOptions& options);

}  // namespace ortrain
