#include "report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "base/sizes.h"
#include "base/wording.h"
#include "report/html.h"

namespace ortrain::html {

const std::string_view chart_style = R"(
figure { margin: 0; flex: 1 1 420px; max-width: 593px } figure.wide { flex-basis: 100%; max-width: none }
figcaption { color: #555 } figcaption b { color: #222; margin-right: 16px }
.curve path { fill: none; stroke: var(--c); stroke-width: 1.8; stroke-linejoin: round; stroke-linecap: round }
.curve circle { fill: var(--c) } line.mark { stroke: #555; stroke-dasharray: 4 3 })";

namespace {

// The margins round the drawing area.
constexpr double left = 62;
constexpr double right = 36;
constexpr double top = 22;
constexpr double bottom = 40;

/// Each point of a curve that has no more gets a dot.
constexpr size_t most_dots = 50;

int64_t run_length(const Curve& curve) { return divide_up(std::ssize(curve.points), most_chart_points); }

Curve thinned(const Curve& curve) {
    Curve result{curve.name, curve.css_class};
    for (std::span rest = curve.points; !rest.empty();) {
        const auto run = rest.first(std::min(run_length(curve), std::ssize(rest)));
        rest = rest.subspan(run.size());
        Point sum{0, 0};
        int64_t finite = 0;
        for (const Point& point : run) {
            sum.step += point.step;
            if (!std::isfinite(point.value)) continue;
            sum.value += point.value;
            ++finite;
        }
        result.points.push_back({sum.step / run.size(), finite > 0 ? sum.value / finite : NAN});
    }
    if (run_length(curve) > 1) result.name += fmt::format(" (means of {})", with_commas(run_length(curve)));
    return result;
}

struct Interval {
    double low = std::numeric_limits<double>::infinity();
    double high = -low;

    void include(double value) {
        constexpr double far = 1e300;  // so that the width stays finite
        if (!std::isfinite(value)) return;
        low = std::min(low, std::clamp(value, -far, far));
        high = std::max(high, std::clamp(value, -far, far));
    }
};

/// 1, 2 or 5 times a power of ten.
double round_spacing(double least) {
    const double power = std::pow(10, std::floor(std::log10(least)));
    for (const double factor : {1, 2, 5}) {
        if (factor * power >= least) return factor * power;
    }
    return 10 * power;
}

class Axis {
public:
    /// From step 0, with whole ticks.
    static Axis of_steps(double last, int ticks) {
        last = std::max(last, 1.0);
        return {{0, last}, round_spacing(std::max(last / ticks, 1.0)), false};
    }

    /// From a tick to a tick.
    static Axis of_values(Interval values, bool may_be_logarithmic) {
        constexpr int ticks = 6;
        if (values.low > values.high) values = {0, 1};
        const bool is_logarithmic =
            may_be_logarithmic && values.low > 1e-100 && values.high > 100 * values.low;
        if (is_logarithmic) values = {std::log10(values.low), std::log10(values.high)};
        if (const double size = std::abs(values.high); values.high - values.low <= 1e-4 * size + 1e-30) {
            values.include(0);
            if (size < 1e-30) values.include(1);
        }
        const double spacing =
            round_spacing(std::max((values.high - values.low) / ticks, is_logarithmic ? 1.0 : 0.0));
        return {{std::floor(values.low / spacing) * spacing, std::ceil(values.high / spacing) * spacing},
                spacing,
                is_logarithmic};
    }

    /// 0 at the low end, and 1 at the high end.
    double fraction(double value) const {
        return ((is_logarithmic_ ? std::log10(value) : value) - range_.low) / (range_.high - range_.low);
    }

    std::vector<double> ticks() const {
        std::vector<double> ticks;
        for (int64_t i = std::llround(range_.low / spacing_); i <= range_.high / spacing_ + 1e-6; ++i)
            ticks.push_back(is_logarithmic_ ? std::pow(10, i * spacing_) : i * spacing_);
        return ticks;
    }

    bool is_logarithmic() const { return is_logarithmic_; }

private:
    Axis(Interval range, double spacing, bool is_logarithmic)
        : range_(range), spacing_(spacing), is_logarithmic_(is_logarithmic) {}

    Interval range_;
    double spacing_;
    bool is_logarithmic_;
};

struct Drawing {
    double width;
    double height;
    Axis steps;
    Axis values;

    double x(double step) const { return left + (width - left - right) * steps.fraction(step); }
    double y(double value) const { return top + (height - top - bottom) * (1 - values.fraction(value)); }

    std::string grid() const {
        std::string svg;
        for (const double value : values.ticks()) {
            svg += fmt::format(
                R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
                left, width - right, y(value), left - 6, value);
        }
        for (const double step : steps.ticks()) {
            svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(step),
                               height - bottom + 17, with_commas(std::llround(step)));
        }
        return svg + fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">step</text>)",
                                 (left + width - right) / 2, height - 6);
    }

    std::string mark(int64_t step) const {
        return fmt::format(
            R"(<line class="mark" x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">kept</text>)",
            x(step), top, height - bottom, top - 6);
    }

    std::string line(const Curve& curve) const {
        std::string path;
        std::string dots;
        bool after_gap = true;
        for (const auto [step, value] : curve.points) {
            const bool is_gap = !std::isfinite(value);
            if (!is_gap) {
                // A stroke of no length still shows a point that has no neighbour.
                path += fmt::format(fmt::runtime(after_gap ? "M{:.1f} {:.1f}h0" : "L{:.1f} {:.1f}"), x(step),
                                    y(value));
                dots += fmt::format(
                    R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{:.4g} at step {}</title></circle>)",
                    x(step), y(value), value, with_commas(std::llround(step)));
            }
            after_gap = is_gap;
        }
        return fmt::format(R"(<g class="curve {}"><path d="{}"/>{}</g>)", curve.css_class, path,
                           curve.points.size() <= most_dots ? dots : "");
    }
};

}  // namespace

std::string figure(const Chart& chart) {
    std::vector<Curve> curves;
    Interval values;
    double last_step = chart.marked_step.value_or(0);
    for (const Curve& curve : chart.curves) {
        if (curve.points.empty()) continue;
        last_step = std::max(last_step, curve.points.back().step);
        curves.push_back(thinned(curve));
        for (const Point& point : curves.back().points) values.include(point.value);
    }
    if (curves.empty()) return "";

    const Drawing drawing{chart.is_wide ? 1210.0 : 593.0, chart.is_wide ? 340.0 : 250.0,
                          Axis::of_steps(last_step, chart.is_wide ? 12 : 6),
                          Axis::of_values(values, chart.may_be_logarithmic)};
    std::string legend;
    std::string svg = drawing.grid() + (chart.marked_step ? drawing.mark(*chart.marked_step) : "");
    for (const Curve& curve : curves) {
        legend += key(curve.css_class, escaped(curve.name));
        svg += drawing.line(curve);
    }
    return fmt::format(
        R"(<figure{0}><figcaption><b>{1}{2}</b> {3}</figcaption><svg viewBox="0 0 {4} {5}" role="img" aria-label="{1} by step">{6}</svg></figure>)",
        chart.is_wide ? R"( class="wide")" : "", escaped(chart.title),
        drawing.values.is_logarithmic() ? ", on a log scale" : "", legend, drawing.width, drawing.height,
        svg);
}

}  // namespace ortrain::html
