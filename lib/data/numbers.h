#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ortrain {

enum class DecimalMark { Point, Comma };

/// What a cell means under each decimal mark: both the same for 12, one for 1.5, and two things for 1,500.
struct Meanings {
    std::optional<double> point;
    std::optional<double> comma;

    bool is_number() const { return point || comma; }
    std::optional<double> under(DecimalMark mark) const { return mark == DecimalMark::Point ? point : comma; }
};

/// Reads a finite number as programs and spreadsheets write it: 1e-3, +2, 1 234,5, $1,200, (40), 12%.
Meanings read_number(std::string_view cell);

/// 3 for "3", "03" and "3.0".
std::optional<int64_t> read_whole_number(std::string_view cell);

/// Of true and false, yes and no, or 1 and 0, in any letter case.
std::optional<bool> read_truth(std::string_view cell);

/// Whether a cell is empty, or stands for no number as NA, NaN, null and ? do.
bool is_missing(std::string_view cell);

}  // namespace ortrain
