#include "report/metrics_file.h"

#include <fstream>

#include "report/json.h"

namespace ortrain {
namespace {

/// A run that was killed has logged steps that its checkpoint lacks, and perhaps half a line.
void cut_after(const std::filesystem::path& path, int64_t last_step) {
    if (!std::filesystem::is_regular_file(path)) return;
    std::ifstream file(path);
    size_t kept = 0;
    for (std::string line; std::getline(file, line) && !file.eof(); kept += line.size() + 1) {
        if (step_of_event(line).value_or(0) > last_step) break;
    }
    std::filesystem::resize_file(path, kept);
}

}  // namespace

void MetricsFile::on_start(int64_t resumed_steps) {
    if (resumed_steps > 0) cut_after(path_, resumed_steps);
    file_.emplace(path_, resumed_steps > 0 ? "ae" : "we");
}

void MetricsFile::on_step(const StepReport& step) { file_->append(step_event(step) + '\n'); }

void MetricsFile::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    if (after.step > 0) file_->append(evaluation_event(after, evaluation) + '\n');
}

void MetricsFile::on_restart() { cut_after(path_, 0); }

}  // namespace ortrain
