#include "report/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/sizes.h"
#include "base/wording.h"
#include "report/chart.h"
#include "report/confusion_view.h"
#include "report/html.h"

namespace ortrain {
namespace {

using Validation = RunRecord::Evaluation;

constexpr int64_t most_evaluation_rows = 30;

constexpr std::string_view style = R"(
h2 { font-size: 17px; margin: 28px 0 12px; padding-top: 14px; border-top: 1px solid #e3e3e3 }
.row { display: flex; flex-wrap: wrap; gap: 16px 24px; align-items: flex-start; margin: 16px 0 }
.row > div { max-width: 100%; overflow-x: auto } .row > div:has(table):first-child { margin-right: 24px }
.score { background: #f3f6f9; border-radius: 6px; padding: 10px 18px; color: #555 }
.score b { display: block; font-size: 24px; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } table + table { margin-top: 20px }
caption { text-align: left; font-weight: bold; padding-bottom: 6px; white-space: nowrap }
th, td { padding: 3px 10px; border-bottom: 1px solid #eee; vertical-align: top } thead { color: #666 }
th { text-align: left; font-weight: normal } td { text-align: right } .kept { background: #e5f1f7; font-weight: bold }
.settings th { color: #666 } .settings td { text-align: left; overflow-wrap: anywhere; max-width: 32em }
.training { --c: #0072b2 } .validation { --c: #d55e00 } .second { --c: #009e73 } .third { --c: #cc79a7 })";

/// One thing that an evaluation may measure: a score or, with none, the loss.
struct Measure {
    const ScoreKind* kind = nullptr;

    std::string name() const {
        std::string title(kind ? kind->title : "loss");
        const bool is_like_miou = std::isupper(title[1]) != 0;
        if (!is_like_miou) title.front() = static_cast<char>(std::toupper(title.front()));
        return title;
    }
    std::string format(double value) const {
        return kind ? kind->format(value) : fmt::format("{:#.4g}", value);
    }
    std::optional<double> of(const Validation& validation) const {
        if (!kind) return validation.loss;
        const auto score = std::ranges::find(validation.scores, kind, &Score::kind);
        return score == validation.scores.end() ? std::nullopt : std::optional(score->value);
    }
};

/// The loss, and each score that the run has.
std::vector<Measure> measures_of(const RunRecord& run) {
    std::vector<Measure> measures(1);
    for (const Validation& validation : run.evaluations) {
        for (const Score& score : validation.scores) {
            if (std::ranges::count(measures, score.kind, &Measure::kind) == 0)
                measures.push_back({score.kind});
        }
    }
    return measures;
}

std::vector<html::Point> points_of(const RunRecord& run, const Measure& measure) {
    std::vector<html::Point> points;
    for (const Validation& evaluation : run.evaluations) {
        if (const auto value = measure.of(evaluation))
            points.push_back({static_cast<double>(evaluation.step), *value});
    }
    return points;
}

std::vector<html::Point> points_of(const RunRecord& run, double RunRecord::Step::* field) {
    std::vector<html::Point> points;
    points.reserve(run.steps.size());
    for (const RunRecord::Step& step : run.steps)
        points.push_back({static_cast<double>(step.step), step.*field});
    return points;
}

std::string summary(const RunRecord& run) {
    std::string text = run.steps.empty()
                           ? "No steps were taken."
                           : fmt::format("Trained to step {}.", with_commas(run.steps.back().step));
    if (run.kept_step) text += fmt::format(" The model from step {} was kept.", with_commas(*run.kept_step));
    const auto failed =
        std::ranges::find_if(run.steps, [](const auto& step) { return !std::isfinite(step.loss); });
    if (failed != run.steps.end())
        text += fmt::format(" <b>The loss was first not finite at step {}.</b>", with_commas(failed->step));
    return text;
}

/// Of the kept model, or else of the last that was evaluated.
std::string headline(const RunRecord& run) {
    if (run.evaluations.empty()) return "";
    const auto kept = std::ranges::find(run.evaluations, run.kept_step, &Validation::step);
    const Validation& shown = kept == run.evaluations.end() ? run.evaluations.back() : *kept;
    std::string scores;
    for (const Measure& measure : measures_of(run)) {
        if (const auto value = measure.of(shown))
            scores += fmt::format(R"(<div class="score">{}<b>{}</b></div>)", measure.name(),
                                  measure.format(*value));
    }
    return fmt::format(R"(<h2>Validation at step {}</h2><div class="row">{}</div>)", with_commas(shown.step),
                       scores);
}

/// Scores that reach 1 at most share a chart, and any other has its own.
std::string score_charts(const RunRecord& run) {
    constexpr std::array colours{"validation", "second", "training", "third"};
    html::Chart shared{.title = "Validation", .marked_step = run.kept_step};
    std::string others;
    for (const Measure& measure : measures_of(run)) {
        if (!measure.kind) continue;
        if (measure.kind->scale != ScoreKind::Scale::Open) {
            shared.curves.push_back({std::string(measure.kind->title),
                                     colours[shared.curves.size() % colours.size()],
                                     points_of(run, measure)});
            continue;
        }
        others += figure(html::Chart{.title = measure.name(),
                                     .curves = {{"validation", "validation", points_of(run, measure)}},
                                     .marked_step = run.kept_step,
                                     .may_be_logarithmic = true});
    }
    return figure(shared) + others;
}

std::string charts(const RunRecord& run) {
    html::Chart losses{
        .title = "Loss", .marked_step = run.kept_step, .is_wide = true, .may_be_logarithmic = true};
    losses.curves.push_back({"training", "training", points_of(run, &RunRecord::Step::loss)});
    losses.curves.push_back({"validation", "validation", points_of(run, Measure())});
    html::Chart rates{.title = "Learning rate"};
    rates.curves.push_back({"training", "training", points_of(run, &RunRecord::Step::learning_rate)});
    return figure(losses) + score_charts(run) + figure(rates);
}

std::string evaluation_table(const RunRecord& run) {
    if (run.evaluations.empty()) return "";
    const std::vector<Measure> columns = measures_of(run);
    std::string head;
    for (const Measure& measure : columns) head += fmt::format("<td>{}</td>", measure.name());

    const int64_t count = std::ssize(run.evaluations);
    const int64_t stride = divide_up(count, most_evaluation_rows);
    std::string rows;
    for (int64_t i = 0; i < count; ++i) {
        const Validation& evaluation = run.evaluations[i];
        const bool is_kept = evaluation.step == run.kept_step;
        if ((i + 1) % stride != 0 && i + 1 != count && !is_kept) continue;
        rows += fmt::format("<tr{}><td>{:g}</td><td>{}</td>", is_kept ? R"( class="kept")" : "",
                            std::round(evaluation.epoch * 100) / 100, with_commas(evaluation.step));
        for (const Measure& measure : columns) {
            const std::optional<double> value = measure.of(evaluation);
            rows += fmt::format("<td>{}</td>", value ? measure.format(*value) : "–");
        }
        rows += "</tr>\n";
    }
    return fmt::format(
        "<div><table><caption>Evaluations{}</caption><thead><tr><td>Epoch</td><td>Step</td>{}</tr></"
        "thead>{}</table></div>",
        stride > 1 ? fmt::format(", one in {}", with_commas(stride)) : "", head, rows);
}

std::string settings_table(const RunRecord& run) {
    if (run.settings.empty()) return "";
    std::string rows;
    for (const auto& [name, value] : run.settings)
        rows += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", html::escaped(name), html::escaped(value));
    return fmt::format(R"(<div><table class="settings"><caption>Settings</caption>{}</table></div>)", rows);
}

std::string section(std::string_view title, std::string_view content) {
    return content.empty() ? "" : fmt::format("\n<h2>{}</h2><div class=\"row\">{}</div>", title, content);
}

}  // namespace

std::string report_page(const RunRecord& run) {
    std::string body =
        fmt::format("<h1>{}</h1><p>{}</p>\n{}", html::escaped(run.title), summary(run), headline(run));
    body += section("Curves", charts(run));
    if (!run.confusion.empty())
        body += section("Confusion matrix", html::confusion_view(run.confusion, run.class_names));
    for (const Gallery& gallery : run.galleries) body += section(gallery.title, html::gallery_view(gallery));
    body += section("Details", evaluation_table(run) + settings_table(run));
    return html::page(
        run.title,
        fmt::format("{}{}{}{}", style, html::chart_style, html::confusion_style, html::gallery_style), body);
}

}  // namespace ortrain
