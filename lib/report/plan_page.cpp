#include "report/plan_page.h"

#include <numeric>

#include "report/arena_usage.h"
#include "report/html.h"
#include "train/plan_footprint.h"

namespace ortrain {
namespace {

// The drawing area, and the margins for its labels.
constexpr double width = 1100;
constexpr double height = 520;
constexpr double left = 90;
constexpr double top = 12;
constexpr double bottom = 40;

constexpr std::string_view style = R"(
rect { fill: var(--c); stroke: #fff; stroke-width: .25 } rect:hover { fill: #111 }
polyline { fill: none; stroke: #111; stroke-width: 1.5; pointer-events: none }
.parameter { --c: #0072b2 } .optimizer_state { --c: #56b4e9 } .constant { --c: #999 } .input { --c: #cc79a7 }
.activation { --c: #e69f00 } .gradient { --c: #009e73 } .workspace { --c: #d55e00 }
)";

class Drawing {
public:
    explicit Drawing(const Plan& layout)
        : plan_(layout), steps_(std::max<int64_t>(std::ssize(layout.order), 1)) {}

    std::string svg() const {
        return fmt::format(
            R"(<svg viewBox="0 0 {} {}" role="img" aria-label="The arena by address and time">{}{}{}</svg>)",
            left + width + 20, top + height + bottom, axes(), blocks(), live_curve());
    }

private:
    double x(int64_t step) const { return left + width * step / steps_; }
    double y(int64_t bytes) const {
        return top + height * (1 - static_cast<double>(bytes) / std::max<int64_t>(plan_.arena_bytes, 1));
    }

    std::string axes() const {
        constexpr int ticks = 5;
        std::string text;
        for (int i = 0; i <= ticks; ++i) {
            const int64_t bytes = plan_.arena_bytes / ticks * i;
            text += fmt::format(
                R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
                left - 4, left + width, y(bytes), left - 8, format_bytes(bytes));
            text += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)",
                                x(steps_ * i / ticks), top + height + 16, steps_ * i / ticks);
        }
        return text +
               fmt::format(
                   R"(<text x="{}" y="{}" text-anchor="middle">kernels, in the order that they run</text>)",
                   left + width / 2, top + height + 34);
    }

    std::string blocks() const {
        std::string text;
        for (const Block& block : plan_.blocks) {
            const double tall = y(block.offset) - y(block.offset + block.size);
            text += fmt::format(
                R"(<rect class="{0}" x="{1:.2f}" y="{2:.3f}" width="{3:.2f}" height="{4:.3f}"{5}><title>{6}&#10;{0}, {7} at {8}, kernels {9} to {10}</title></rect>)",
                block.kind, x(block.start), y(block.offset + block.size), x(block.end) - x(block.start), tall,
                tall < 3 ? R"( style="stroke:none" shape-rendering="crispEdges")" : "",
                html::escaped(block.name), format_bytes(block.size), block.offset, block.start,
                block.end - 1);
            text += '\n';
        }
        return text;
    }

    std::string live_curve() const {
        std::vector<int64_t> live(steps_ + 1);
        for (const Block& block : plan_.blocks) {
            live[block.start] += align_up(block.size, plan_.alignment);
            live[block.end] -= align_up(block.size, plan_.alignment);
        }
        std::partial_sum(live.begin(), live.end(), live.begin());
        std::string points;
        for (int64_t step = 0; step < steps_; ++step)
            points += fmt::format("{0:.1f},{2:.1f} {1:.1f},{2:.1f} ", x(step), x(step + 1), y(live[step]));
        return fmt::format(R"(<polyline points="{}"/>)", points);
    }

    const Plan& plan_;
    int64_t steps_;
};

std::string legend(const Plan& layout) {
    std::string text;
    for (const KindUsage& usage : usage_by_kind(layout)) {
        text += html::key(fmt::to_string(usage.kind),
                          fmt::format("{} {}", usage.kind, format_bytes(usage.peak_bytes)));
    }
    return text;
}

}  // namespace

std::string plan_page(const TrainingPlan& plan) {
    const Step& step = plan.programs().largest();
    const Plan& layout = step.executable->plan();
    const std::string name = plan.task().path.filename().string();
    const std::string body =
        fmt::format(R"(<h1>{}, at a batch of {}</h1>
<p>The run takes at most <b>{}</b>. Its arena is {}, and no placement is under {}.
The black line is what is live; hover over a buffer for its name.</p>
<p>At the peak: {}</p>
{})",
                    html::escaped(name), step.batch_size, format_bytes(footprint_of(plan).total()),
                    format_bytes(layout.arena_bytes), format_bytes(layout.lower_bound_bytes), legend(layout),
                    Drawing(layout).svg());
    return html::page("Memory plan of " + name, style, body);
}

}  // namespace ortrain
