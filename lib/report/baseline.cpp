#include "report/baseline.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"
#include "base/files.h"
#include "report/json.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr size_t most_named = 10;

Baseline usage_in(const Json& layout) {
    Baseline usage{.total = layout.at("total_bytes").get<int64_t>()};
    const auto peak = layout.at("peak_kernel").get<int64_t>();
    for (const Json& buffer : layout.at("buffers")) {
        if (buffer.at("start").get<int64_t>() > peak || peak >= buffer.at("end").get<int64_t>()) continue;
        int64_t& bytes = usage.at_peak[buffer.at("name").get<std::string>()];
        bytes = checked_add(bytes, std::max<int64_t>(buffer.at("size").get<int64_t>(), 0));
    }
    for (const std::string part : {"model", "data", "process"}) {
        usage.at_peak["(" + part + ")"] = std::max<int64_t>(layout.at(part + "_bytes").get<int64_t>(), 0);
    }
    return usage;
}

std::string list_growth(Baseline before, const Baseline& now) {
    std::vector<std::pair<int64_t, std::string>> grown;
    for (const auto& [name, bytes] : now.at_peak) {
        if (bytes > before.at_peak[name]) grown.emplace_back(bytes - before.at_peak[name], name);
    }
    std::ranges::stable_sort(grown, std::greater{}, [](const auto& entry) { return entry.first; });
    std::string text;
    for (const auto& [bytes, name] : std::span(grown).first(std::min(grown.size(), most_named))) {
        text += fmt::format("\n  +{:>11}  {}", format_bytes(bytes), name);
    }
    return grown.size() > most_named ? fmt::format("{}\n  and {} more", text, grown.size() - most_named)
                                     : text;
}

}  // namespace

Baseline read_baseline(const std::filesystem::path& path) {
    const MappedFile file(path);
    try {
        const Json layout = Json::parse(file.text());
        if (layout.at("format_version").get<int>() > 1)
            throw unsupported("a newer ortrain wrote {}; write it again with this one", path.string());
        Baseline usage = usage_in(layout);
        usage.path = path;
        if (usage.total > 0) return usage;
    } catch (const Json::exception& failure) {
        throw bad_input("{} is not a plan ({}); write one with `ortrain plan --json`, in UTF-8",
                        path.string(), json_reason(failure));
    }
    throw bad_input("{} has a total of no bytes; write it again with `ortrain plan --json`", path.string());
}

std::string check_growth(const TrainingPlan& plan, const Baseline& before, double most_growth) {
    const Baseline now = usage_in(Json::parse(plan_json(plan)));
    const double growth = static_cast<double>(now.total) / before.total - 1;
    std::string change =
        fmt::format("the total is {}, which is {:+.1f}% against {} in {}", format_bytes(now.total),
                    100 * growth, format_bytes(before.total), before.path.string());
    if (growth <= most_growth) return change;
    throw over_limit(
        "{}, and --max-growth is {:g}%; shrink the job or write a new baseline. At the peak, these grew:{}",
        change, 100 * most_growth, list_growth(before, now));
}

}  // namespace ortrain
