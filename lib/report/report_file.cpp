#include "report/report_file.h"

#include "base/files.h"
#include "train/run_fingerprint.h"

namespace ortrain {

void ReportFile::on_start(int64_t /*resumed_steps*/) {
    const AtomicFile trial(path_);
    identity_ = identity_of(plan_, options_);
}

void ReportFile::on_step(const StepReport& step) {
    record_.steps.push_back({step.step, step.loss, step.learning_rate});
}

void ReportFile::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    const double epoch = static_cast<double>(after.step) / plan_.training()->examples.batches_per_epoch();
    record_.evaluations.push_back({after.step, epoch, evaluation.loss, evaluation.scores});
}

void ReportFile::on_restart() {
    record_.steps.clear();
    std::erase_if(record_.evaluations, [](const RunRecord::Evaluation& each) { return each.step > 0; });
}

/// Without the options that are unset.
Fingerprint ReportFile::settings_of(const RunReport& report) const {
    Fingerprint settings = report.recipe.as_fingerprint(report.last.steps);
    settings.insert(identity_.begin(), identity_.end());
    settings.merge(options_matched(plan_, options_, Match::ResumeWarns));
    settings.merge(options_matched(plan_, options_, Match::Ranks));
    settings["steps"] = std::to_string(report.last.steps);
    std::erase_if(settings, [](const auto& each) {
        return each.second == "none" || each.second == "[]" || each.second == "off";
    });
    return settings;
}

void ReportFile::write(const RunReport& report, std::vector<Gallery> galleries) {
    record_.galleries = std::move(galleries);
    record_.title =
        (plan_.task().source.folder.empty() ? plan_.task().path : canonical(plan_.task().source.folder))
            .filename()
            .string();
    record_.settings = {{"model file", plan_.task().path.string()},
                        {"--data", plan_.options().data.string()}};
    std::ranges::copy(settings_of(report), back_inserter(record_.settings));
    if (report.resumed_steps > 0)
        record_.settings.emplace_back("resumed after step", with_commas(report.resumed_steps));
    record_.kept_step = report.best_step;
    if (const std::optional<Dataset>& data = plan_.training()->examples.data)
        record_.class_names = data->class_names();
    if (report.evaluation) record_.confusion = report.evaluation->confusion;
    AtomicFile file(path_);
    file.write(report_page(record_));
    file.commit();
}

}  // namespace ortrain
