#include "apps/ortrain/census_table.h"
#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "apps/ortrain/run_flags.h"
#include "base/files.h"
#include "base/overwrite.h"
#include "engine/buckets.h"
#include "memory/buffer_table.h"
#include "ops/sources.h"
#include "report/arena_usage.h"
#include "report/baseline.h"
#include "report/json.h"
#include "report/plan_page.h"
#include "train/plan_footprint.h"

namespace ortrain::cli {
namespace {

constexpr size_t largest_buffers_shown = 10;

struct Options {
    RunFlags run;
    std::filesystem::path buffers;
    std::filesystem::path html;
    std::filesystem::path baseline;
    std::optional<double> max_growth;
};

std::string above_bound(int64_t bytes, int64_t bound) {
    if (bytes == bound) return "at its lower bound";
    return fmt::format("{:.2f}% above its lower bound of {}", 100.0 * (bytes - bound) / bound,
                       format_bytes(bound));
}

void print_shapes(const Step& step) {
    std::string text =
        fmt::format("A step of {} on {}, with", counted(std::ssize(step.executable->plan().order), "kernel"),
                    step.executable->provider()->name());
    for (const Value input : step.data) {
        text += fmt::format(" {} {},", label_of(input), format_shape(input.shape()));
    }
    print_result(fmt::format("{} aligned to {} bytes\n\n", text, step.executable->plan().alignment));
}

void print_kinds(const Plan& layout) {
    std::vector<Names> rows{{"kind", "buffers", "in all", "at the peak"}};
    KindUsage all;
    const auto add = [&](std::string_view kind, const KindUsage& usage) {
        rows.push_back({std::string(kind), with_commas(usage.buffers), format_bytes(usage.bytes),
                        format_bytes(usage.peak_bytes)});
    };
    for (const KindUsage& usage : usage_by_kind(layout)) {
        add(format_as(usage.kind), usage);
        all.buffers += usage.buffers;
        all.bytes += usage.bytes;
        all.peak_bytes += usage.peak_bytes;
    }
    add("all", all);
    print_result(format_table("<>>>", rows) + "\n");
}

void print_largest(const Plan& layout) {
    std::vector<Names> rows;
    for (const Block& block : live_at_peak(layout)) {
        if (rows.size() == largest_buffers_shown) break;
        rows.push_back({format_bytes(block.size), std::string(format_as(block.kind)), block.name});
    }
    print_result(fmt::format("The largest buffers at the peak, which is at kernel {}:\n{}\n",
                             layout.peak_step, format_table("><<", rows)));
}

void print_buckets(const TrainingPlan& plan) {
    const std::vector<Bucket> buckets = buckets_of(plan.programs());
    if (buckets.empty()) return;
    std::vector<Names> rows{{"collective", "tensors", "size", "during kernels"}};
    for (const auto& [kind, tensors, bytes, start, end] : buckets)
        rows.push_back({std::string(format_as(kind)), with_commas(tensors), format_bytes(bytes),
                        fmt::format("{} to {}", start, end - 1)});
    const int ranks = plan.options().parallel.ranks;
    print_result(fmt::format("Each of {} ranks sends {} in a step:\n{}\n", ranks,
                             format_bytes(bytes_sent(buckets, ranks)), format_table("<>><", rows)));
}

int rank_count(const std::string& text) {
    constexpr int64_t most_ranks = 1 << 20;
    const int64_t ranks = positive_integer(text);
    if (ranks > most_ranks) throw bad_input("{} is too many; plan for {} at most", ranks, most_ranks);
    return static_cast<int>(ranks);
}

void print_footprint(const Footprint& footprint, const Plan& layout, bool on_host) {
    print_result("Peak memory of the run:");
    print_result(format_table(
        "<><",
        {{"arena", format_bytes(footprint.arena), above_bound(layout.arena_bytes, layout.lower_bound_bytes)},
         {"model", format_bytes(footprint.model), "weights and constants beside the arena"},
         {"data", format_bytes(footprint.data), on_host ? "" : "the next batch, on its way up"},
         {"process", format_bytes(footprint.process),
          on_host ? "code, threads and graphs" : "the device's libraries"},
         {"total", format_bytes(footprint.total())}}));
}

/// "3%", as a share.
double percentage(const std::string& text) {
    if (!text.ends_with('%') && text != "0") throw bad_input("{} is no percentage; write it like 3%", text);
    return non_negative_number(text.substr(0, text.find('%'))) / 100;
}

void write_page(const TrainingPlan& plan, const Options& options) {
    refuse_overwrite("--html", options.html, plan.files());
    refuse_overwrite("--html", options.html, {options.baseline});
    AtomicFile file(options.html);
    file.write(plan_page(plan));
    file.commit();
    print_note("wrote " + options.html.string());
}

void plan_job(const Options& options) {
    if (options.max_growth && options.baseline.empty())
        throw bad_input("--max-growth needs a plan to compare with; add --baseline FILE");
    const auto baseline =
        options.baseline.empty() ? std::nullopt : std::optional(read_baseline(options.baseline));
    const TrainingPlan plan = options.run.compile(console_log());
    if (!options.html.empty()) write_page(plan, options);
    if (options.run.json) {
        print_result(plan_json(plan));
    } else {
        const Plan& layout = plan.programs().largest().executable->plan();
        print_shapes(plan.programs().largest());
        print_kinds(layout);
        print_largest(layout);
        print_buckets(plan);
        print_footprint(footprint_of(plan), layout, plan.programs().provider()->is_host());
    }
    // After the plan, so that a check that fails still leaves a new baseline.
    if (baseline) print_note(check_growth(plan, *baseline, options.max_growth.value_or(0)));
}

void print_census(const RunFlags& run) {
    const ProviderOptions& provider = run.plan.provider;
    if (provider.name != "cuda") throw bad_input("--census counts what a GPU would do; add --provider cuda");
    if (run.plan.parallel.ranks > 1) throw bad_input("--census is of one process; leave --ranks out");
    const TrainingPlan plan = run.compile(console_log());
    const Census census = take_census(*plan.programs().largest().executable);
    if (run.json) return print_result(census_json(census, provider.card));
    print_shapes(plan.programs().largest());
    print_result(format_census(census));
    print_result(
        fmt::format("The run takes {} of the GPU's memory.", format_bytes(footprint_of(plan).total())));
}

void place_buffers(const std::filesystem::path& table, const RunFlags& options) {
    const std::filesystem::path& output = options.loop.output;
    if (!options.model.empty())
        throw bad_input("--buffers takes the place of a model; give one or the other");
    if (output.empty()) throw bad_input("--buffers needs a file for the placed table; add -o OUT.csv");
    refuse_overwrite("-o", output, {table});
    const Placement placement =
        place_buffer_table(table, output, options.plan.alignment, options.plan.max_memory);
    if (options.json) return print_result(placement_json(placement, options.plan.alignment));
    print_result(fmt::format("{} in {} bytes, aligned to {}: {}\nwrote {}",
                             counted(std::ssize(placement.offsets), "buffer"), with_commas(placement.height),
                             options.plan.alignment, above_bound(placement.height, placement.lower_bound),
                             output.string()));
}

void plan(const Options& options) {
    if (!options.run.plan.provider.card.empty()) {
        if (!options.buffers.empty() || !options.html.empty() || !options.baseline.empty())
            throw bad_input(
                "--census takes the place of the memory plan; leave out --buffers, --html and --baseline");
        return print_census(options.run);
    }
    if (options.buffers.empty()) return plan_job(options);
    if (!options.html.empty() || !options.baseline.empty())
        throw bad_input("--html and --baseline are for a model; leave them or --buffers out");
    place_buffers(options.buffers, options.run);
}

}  // namespace

Command plan_command() {
    const auto options = std::make_shared<Options>();
    Command command{.name = "plan",
                    .summary = "Show the memory that `run` would take with the same flags",
                    .example = "ortrain plan model.onnx --batch-size 64 --max-memory 2GiB",
                    .run = [options] { plan(*options); }};
    options->run.declare(command.options, "With --buffers: the same table, with an offset column");
    command.options.add(
        "General",
        {single("--buffers", "FILE", "Place the id,lower,upper,size rows of a CSV file instead",
                options->buffers, any_text),
         single("--html", "FILE", "Also draw the plan, as one page", options->html, any_text),
         single("--census", "GPU", "Count a step's launches, traffic and fallbacks on one such as H100",
                options->run.plan.provider.card, any_text),
         single("--baseline", "FILE", "Exit 1 if the total has grown since this plan --json",
                options->baseline, any_text),
         single("--max-growth", "P%", "The growth that --baseline allows. Default: 0%", options->max_growth,
                percentage)});
    command.options.add("Ranks", {single("--ranks", "N", "Plan for the first of so many",
                                         options->run.plan.parallel.ranks, rank_count)});
    return command;
}

}  // namespace ortrain::cli
