#include "apps/ortrain/progress.h"

#include <cmath>

#include "apps/ortrain/console.h"

namespace ortrain::cli {
namespace {

using namespace std::chrono_literals;

constexpr int lines_per_run = 10;
constexpr int widest_bar = 30;
constexpr int narrowest_bar = 5;

/// The figures after a bar, in a line that never wraps: a wrapped line could not be redrawn.
std::string with_bar(const std::string& figures, double share_done) {
    const int columns = std::max(terminal_width() - 1, 0);
    const int width = std::min<int>(columns - std::ssize(figures) - std::ssize("[] "), widest_bar);
    if (width < narrowest_bar) return figures.substr(0, columns);
    return fmt::format("[{:<{}}] {}", std::string(std::lround(share_done * width), '='), width, figures);
}

}  // namespace

std::string format_loss(double loss) {
    std::string text = fmt::format("{:#.4g}", loss);
    if (text.ends_with('.')) text.pop_back();
    return text;
}

std::string format_evaluation(const Evaluation& evaluation) {
    std::string text = "loss " + format_loss(evaluation.loss);
    for (const auto& [kind, value] : evaluation.scores)
        text += fmt::format(", {} {}", kind->title, kind->format(value));
    return fmt::format("{} on {}", text, counted(evaluation.examples, "example"));
}

std::string format_duration(double seconds) {
    if (seconds < 59.5) return fmt::format("{:.{}f} s", seconds, seconds < 1 ? 2 : seconds < 10 ? 1 : 0);
    const int64_t whole = std::llround(seconds);
    if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
    return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

Progress::Progress() : on_terminal_(terminal_width() > 0) {}

void Progress::on_step(const StepReport& step) {
    if (++seen_ == 1) start_ = Clock::now();
    stretch_.examples += step.examples;
    stretch_.loss += step.loss * step.examples;
    stretch_.milliseconds += step.milliseconds;
    if (!is_due(step)) return;
    if (on_terminal_) {
        show_status(with_bar(figures(step), static_cast<double>(step.step) / step.steps));
    } else {
        print_note(figures(step));
    }
    stretch_ = {};
}

void Progress::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    const std::string when = after.step == 0 ? "before training"
                             : after.ends_epoch || after.step == after.steps
                                 ? fmt::format("epoch {}/{}", after.epoch, after.epochs)
                                 : fmt::format("step {}/{}", after.step, after.steps);
    print_note(fmt::format("{}: validation {}", when, format_evaluation(evaluation)));
}

void Progress::on_restart() {
    seen_ = 0;
    stretch_ = {};
}

bool Progress::is_due(const StepReport& step) const {
    if (seen_ == 1 || step.step == step.steps) return true;
    const Clock::duration waited = Clock::now() - stretch_.start;
    if (on_terminal_) return waited >= 100ms;
    return waited >= 1min || step.step % divide_up(step.steps, lines_per_run) == 0;
}

std::string Progress::figures(const StepReport& step) const {
    const double seconds_per_step =
        seen_ == 1 ? step.milliseconds / 1e3
                   : std::chrono::duration<double>(Clock::now() - start_).count() / (seen_ - 1);
    const double rate = 1e3 * stretch_.examples / stretch_.milliseconds;
    return fmt::format("step {}/{}  loss {}  {} examples/s  {} left", step.step, step.steps,
                       format_loss(stretch_.loss / stretch_.examples),
                       rate < 100 ? fmt::format("{:.3g}", rate) : with_commas(std::llround(rate)),
                       format_duration(seconds_per_step * (step.steps - step.step)));
}

}  // namespace ortrain::cli
