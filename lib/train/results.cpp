#include "train/results.h"

#include "base/files.h"
#include "train/adapter.h"
#include "train/provenance.h"

namespace ortrain {

std::filesystem::path model_output(const Job& job, const LoopOptions& options) {
    if (job.training()->examples.is_synthetic()) return {};
    return options.output.empty() ? with_ending(job.task().path, ".trained.onnx") : options.output;
}

Results::Results(const Job& job, const LoopOptions& options, int64_t resumed_steps, const Log& log)
    : job_(job), options_(options), log_(log), default_output_(model_output(job, options)) {
    for (const std::filesystem::path& path : {model_output(job, options), options.report}) {
        if (!path.empty()) const AtomicFile trial(path);
    }
    if (!options.adapter.empty()) {
        check_adapter(job.task());
        std::filesystem::create_directories(options.adapter);
        const AtomicFile trial(options.adapter / "adapter_config.json");
    }
    if (!options.metrics.empty()) metrics_.emplace(options.metrics, resumed_steps);
}

void Results::on_step(const StepReport& step) {
    if (metrics_) metrics_->on_step(step);
    if (!options_.report.empty()) record_.steps.push_back({step.step, step.loss, step.learning_rate});
}

void Results::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    if (metrics_) metrics_->on_evaluation(after, evaluation);
    if (options_.report.empty()) return;
    const double epoch = static_cast<double>(after.step) / job_.training()->examples.batches_per_epoch();
    record_.evaluations.push_back({after.step, epoch, evaluation.loss, evaluation.accuracy,
                                   evaluation.macro_f1, evaluation.perplexity});
}

void Results::on_restart() {
    if (metrics_) metrics_->on_restart();
    record_.steps.clear();
    std::erase_if(record_.evaluations, [](const RunRecord::Evaluation& each) { return each.step > 0; });
}

void Results::write_model(const std::map<std::string, Tensor>& weights) {
    const Task& task = job_.task();
    const std::filesystem::path path = model_output(job_, options_);
    const auto write = [&] {
        task.model.save_trained(
            path, weights, provenance_of(task, job_.options().format.preprocessing, job_.main_step().heads));
    };
    if (!options_.output.empty()) {
        write();
    } else if (const auto aside = default_output_.write(write)) {
        log_.note(fmt::format("moved the earlier {} to {}", path.string(), aside->string()));
    }
    if (!options_.adapter.empty()) save_adapter(task, weights, options_.adapter);
}

void Results::write_report(const RunReport& report, const Facts& settings) {
    if (options_.report.empty()) return;
    record_.title = job_.task().path.filename().string();
    record_.settings = {{"model file", job_.task().path.string()}, {"--data", job_.options().data.string()}};
    for (const auto& [name, value] : settings) {
        if (value != "none" && value != "[]") record_.settings.emplace_back(name, value);
    }
    if (report.resumed_steps > 0)
        record_.settings.emplace_back("resumed after step", with_commas(report.resumed_steps));
    record_.kept_step = report.best_step;
    if (const std::optional<Dataset>& data = job_.training()->examples.data)
        record_.class_names = data->class_names();
    if (report.evaluation) record_.confusion = report.evaluation->confusion;
    AtomicFile file(options_.report);
    file.write(report_page(record_));
    file.commit();
}

}  // namespace ortrain
