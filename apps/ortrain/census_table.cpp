#include "apps/ortrain/census_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "apps/ortrain/console.h"

namespace ortrain::cli {
namespace {

using Rows = std::vector<std::pair<std::string, Census::Tally>>;

constexpr size_t most_kernels = 10;
constexpr size_t longest_name = 120;

/// A kernel's description ends with the name of its node.
std::string shortened(const std::string& name) {
    constexpr size_t half = longest_name / 2;
    return name.size() <= longest_name ? name
                                       : name.substr(0, half) + " ... " + name.substr(name.size() - half);
}

std::string format_rows(const std::string& title, const Rows& rows) {
    const auto billions = [](double count) { return count == 0 ? "" : fmt::format("{:.2f}", count / 1e9); };
    std::vector<std::vector<std::string>> cells{
        {"launches", "GB in Maps", "in copies", "GFLOP", "off tensor cores", title}};
    for (const auto& [name, tally] : rows) {
        cells.push_back({std::to_string(tally.launches), billions(tally.map_bytes),
                         billions(tally.copy_bytes), billions(tally.flops), billions(tally.plain_flops),
                         shortened(name)});
    }
    return format_table(">>>>><", cells) + "\n\n";
}

}  // namespace

std::string format_census(const Census& census) {
    Rows kinds(census.by_kind.begin(), census.by_kind.end());
    kinds.emplace_back("all", census.whole);
    Rows kernels = census.by_kernel;
    std::ranges::stable_sort(kernels, std::greater{}, [](const auto& row) { return row.second.map_bytes; });
    kernels.resize(std::min(kernels.size(), most_kernels));

    std::string text = format_rows("kind", kinds) + format_rows("kernel", kernels);
    text += census.fallbacks.empty() ? "No kernel takes a fallback." : "Fallbacks:";
    for (const auto& [reason, count] : census.fallbacks) text += fmt::format("\n{:>5} x {}", count, reason);
    return text;
}

}  // namespace ortrain::cli
