#include "apps/ortrain/profile_table.h"

#include "apps/ortrain/console.h"

namespace ortrain::cli {
namespace {

constexpr size_t most_rows = 12;
constexpr size_t longest_name = 120;

std::string format_rate(double amount, double seconds, double peak) {
    if (amount == 0 || seconds == 0) return "";
    const std::string rate = fmt::format("{:.1f}", amount / seconds / 1e9);
    if (peak > 0 && amount / seconds > peak) return rate + " (   *)";
    return peak == 0 ? rate : fmt::format("{} ({:3.0f}%)", rate, 100 * amount / seconds / peak);
}

Profile::Row total_of(const std::vector<Profile::Row>& rows) {
    Profile::Row total{"the whole step"};
    for (const Profile::Row& row : rows) total.add(row.kernels, row.seconds, row.cost);
    return total;
}

std::string format_rows(const std::string& title, std::vector<Profile::Row> rows, const Peaks& peaks) {
    const Profile::Row total = total_of(rows);
    rows.resize(std::min(rows.size(), most_rows));
    rows.push_back(total);
    std::vector<std::vector<std::string>> cells{{"ms", "share", "kernels", "GFLOP/s", "GB/s", title}};
    for (const auto& [name, kernels, seconds, cost] : rows) {
        cells.push_back({fmt::format("{:.3f}", 1e3 * seconds),
                         fmt::format("{:.1f}%", 100 * seconds / total.seconds), std::to_string(kernels),
                         format_rate(cost.flops, seconds, peaks.flops),
                         format_rate(cost.bytes, seconds, peaks.bytes), name.substr(0, longest_name)});
    }
    return format_table(">>>>><", cells);
}

}  // namespace

std::string format_profile(const Profile& profile, const std::optional<Peaks>& peaks) {
    const auto table = [&](const std::string& title, Profile::By by) {
        return "\n" + format_rows(title, profile.rows(by), peaks.value_or(Peaks{})) + "\n";
    };
    std::string tables = table("kind", Profile::By::Kind) + table("node", Profile::By::Node) +
                         table("kernel", Profile::By::Kernel);
    if (!peaks) return tables;
    return fmt::format(
        "{}\nPercentages are of the measured peaks: {:.0f} GFLOP/s, and {:.1f} GB/s to main memory.\n"
        "Rates count the plain formulas. A * did less than that (Winograd's method, skipped rows), "
        "multiplied in 16 bits, or ran in a cache.",
        tables, peaks->flops / 1e9, peaks->bytes / 1e9);
}

}  // namespace ortrain::cli
