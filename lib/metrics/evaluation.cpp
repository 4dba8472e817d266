#include "metrics/evaluation.h"

#include <fmt/format.h>

#include <cmath>

namespace ortrain {

std::string ScoreKind::format(double value) const {
    if (scale == Scale::Percent) return fmt::format("{:.2f}%", 100 * value);
    if (scale == Scale::Unit) return fmt::format("{:.3f}", value);
    return std::abs(value) < 10 ? fmt::format("{:#.4g}", value) : fmt::format("{:.2f}", value);
}

std::optional<double> Evaluation::score(std::string_view name) const {
    for (const auto& [kind, value] : scores) {
        if (kind->name == name) return value;
    }
    return std::nullopt;
}

}  // namespace ortrain
