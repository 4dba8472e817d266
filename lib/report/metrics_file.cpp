#include "report/metrics_file.h"

#include <cerrno>
#include <cstring>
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
    file_.reset(std::fopen(path_.c_str(), resumed_steps > 0 ? "ae" : "we"));
    if (file_) return;
    throw bad_input("cannot write {}: {}; choose a folder that exists and is writable", path_.string(),
                    std::strerror(errno));
}

void MetricsFile::on_step(const StepReport& step) { append(step_event(step)); }

void MetricsFile::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    if (after.step > 0) append(evaluation_event(after, evaluation));
}

void MetricsFile::on_restart() {
    cut_after(path_, 0);
    std::fseek(file_.get(), 0, SEEK_END);  // fails only on a pipe, which cannot be cut either
}

void MetricsFile::append(const std::string& line) {
    if (std::fprintf(file_.get(), "%s\n", line.c_str()) >= 0 && std::fflush(file_.get()) == 0) return;
    throw over_limit("cannot write {}: {}; free some space or write elsewhere", path_.string(),
                     std::strerror(errno));
}

}  // namespace ortrain
