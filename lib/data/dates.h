#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ortrain {

enum class DateOrder : uint8_t { DayFirst, MonthFirst, YearFirst };
constexpr std::array<std::string_view, 3> date_order_names{"dmy", "mdy", "ymd"};

/// What a cell means under each DateOrder, in days since 1970: all the same for 2024-03-01, one thing for
/// 31/01/2024, two for 01/02/2024, and none for what is no date.
using DateMeanings = std::array<std::optional<double>, 3>;

/// Reads a day, a month or a quarter, with its month as a number or in English. A time may follow, and that
/// may have a zone.
DateMeanings read_date(std::string_view cell);

bool is_date(std::string_view cell);

}  // namespace ortrain
