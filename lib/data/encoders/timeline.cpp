#include "data/encoders/timeline.h"

#include <cmath>

#include "data/dates.h"
#include "data/encoders/column_statistics.h"
#include "data/encoders/date_column.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Moment = Timeline::Moment;

constexpr std::array<std::string_view, 5> date_names{"date", "ds", "datetime", "timestamp", "time"};
constexpr std::array<std::string_view, 4> series_names{"unique_id", "item_id", "series_id", "series"};

constexpr std::array<std::string_view, 2> clock_names{"time", "hour"};

/// The days since 1970, for a date that passes for a number: 20240331, 202403 or 3.2024.
std::optional<double> read_numeric_date(std::string_view cell) {
    cell = trimmed(cell);
    const size_t point = cell.find('.');
    std::string date;
    if (point != std::string_view::npos) {
        if (cell.size() == point + 5)
            date = fmt::format("{}-{}", cell.substr(point + 1), cell.substr(0, point));
    } else if (cell.size() == 6 || cell.size() == 8) {
        date = fmt::format("{}-{}-{}", cell.substr(0, 4), cell.substr(4, 2), cell.substr(6));
    }
    return date.starts_with("19") || date.starts_with("20") ? read_date(date).front() : std::nullopt;
}

bool are_numeric_dates(std::span<const std::string> words) {
    const auto is_one = [](const std::string& word) { return read_numeric_date(word).has_value(); };
    return std::ranges::all_of(words, is_one) &&
           std::ranges::adjacent_find(words, std::not_equal_to()) != words.end();
}

/// The share of a day, for 13:05 or 1:05 PM.
std::optional<double> read_clock(std::string_view cell) {
    if (cell.find(':') == std::string_view::npos) return std::nullopt;
    return read_date(fmt::format("1970-01-01 {}", trimmed(cell))).front();
}

/// What `read` makes of each row's cell. Empty unless it reads them all.
std::vector<double> read_all(const Records& records, size_t column,
                             std::optional<double> (*read)(std::string_view)) {
    std::vector<double> values;
    bool fits = true;
    records.scan([&](const Records::Row& row) {
        const std::optional<double> value = fits ? read(row.text(column)) : std::nullopt;
        fits = value.has_value();
        if (value) values.push_back(*value);
    });
    if (!fits) values.clear();
    return values;
}

/// Those whose first values pass the test.
Records::Columns columns_of(const Records& records, bool (*test)(std::span<const std::string>)) {
    constexpr size_t sample_size = 20;
    std::vector<Names> samples(records.names().size());
    records.scan([&](const Records::Row& row) {
        for (size_t column = 0; column < samples.size(); ++column) {
            if (samples[column].size() < sample_size && !is_missing(row.text(column)))
                samples[column].emplace_back(row.text(column));
        }
    });
    Records::Columns columns;
    for (size_t column = 0; column < samples.size(); ++column) {
        if (test(samples[column])) columns.push_back(column);
    }
    return columns;
}

std::optional<size_t> find_date_column(const Records& records, const DataOptions& options) {
    const Records::Columns ignored = records.require_all(options.ignored_columns, "--ignore-column");
    const auto is_ignored = [&](size_t column) { return std::ranges::count(ignored, column) > 0; };
    Records::Columns dates = columns_of(records, are_dates);
    std::erase_if(dates, is_ignored);
    if (dates.size() == 1) return dates.front();
    if (const auto usual = records.find_any(date_names); usual && !is_ignored(*usual)) return usual;
    if (dates.empty()) {
        dates = columns_of(records, are_numeric_dates);
        std::erase_if(dates, is_ignored);
        return dates.size() == 1 ? std::optional(dates.front()) : std::nullopt;
    }
    throw bad_input("{} all hold dates; say which orders the rows with --date-column",
                    listed(records.names(dates)));
}

void find_columns(const Records& records, SeriesState& state, Reading& reading) {
    if (state.series_column.empty()) {
        if (const auto column = records.find_any(series_names))
            state.series_column = records.names()[*column];
    }
    if (!state.date_column.empty()) return;
    if (const std::optional<size_t> column = find_date_column(records, reading.options)) {
        state.date_column = records.names()[*column];
        reading.note("the rows go in the order of {}; --date-column chooses another",
                     shown(state.date_column));
    } else {
        reading.note(
            "no column holds dates, so the rows keep their order; --date-column names one of numbers");
    }
}

/// Years, steps and Unix times are numbers, and need only be put in order.
void read_times(const Records& records, SeriesState& state, const DataOptions& options,
                std::span<Moment> moments) {
    const size_t column = records.require(state.date_column, "--date-column");
    const ColumnStatistics statistics(records, {{column, std::nullopt}}, options.decimal_mark);
    const std::vector<double> days = read_all(records, column, read_numeric_date);
    std::optional<DateColumn> dates;
    if (!statistics.holds_numbers(column))
        state.date_order = dates.emplace(records, column, options.date_order, state.date_order).order();
    records.scan([&](const Records::Row& row) {
        Moment& moment = moments[row.number];
        moment.date = records.word(row, column);
        const std::optional<double> time = dates          ? dates->days(row)
                                           : days.empty() ? statistics.number(row, column)
                                                          : days[row.number];
        if (!time)
            throw bad_input("line {}: {} has no date; fill it in, or drop the row", row.line,
                            shown(state.date_column));
        moment.time = *time;
    });
}

/// Adds the time of day where that has a column of its own, and returns the column.
std::optional<size_t> add_clock(const Records& records, std::span<Moment> moments) {
    const std::optional<size_t> column = records.find_any(clock_names);
    const auto is_day = [](const Moment& moment) { return moment.time == std::floor(moment.time); };
    if (!column || !std::ranges::all_of(moments, is_day)) return std::nullopt;
    const std::vector<double> times = read_all(records, *column, read_clock);
    if (times.empty()) return std::nullopt;
    records.scan([&](const Records::Row& row) {
        moments[row.number].time += times[row.number];
        moments[row.number].date += fmt::format(" {}", trimmed(row.text(*column)));
    });
    return column;
}

void check_steps(std::span<const Moment> moments, Reading& reading) {
    std::vector<std::pair<double, const Moment*>> steps;  // each with the moment that it leads to
    for (size_t at = 1; at < moments.size(); ++at) {
        const Moment& before = moments[at - 1];
        const Moment& now = moments[at];
        if (before.series != now.series) continue;
        if (before.time == now.time) {
            throw bad_input(
                "lines {} and {} both have the date {}; keep one, or if they are of different series, name "
                "the "
                "column that tells those apart with --series-column",
                before.line, now.line, shown(now.date));
        }
        steps.emplace_back(now.time - before.time, &now);
    }
    if (steps.empty()) return;
    std::ranges::sort(steps);
    const double usual = steps[(steps.size() - 1) / 2].first;
    const auto gaps =
        std::ranges::count_if(steps, [&](const auto& step) { return step.first > 1.5 * usual; });
    if (gaps > 0) {
        reading.warn(
            "the dates have {}, the longest before line {}; rows count as steps all the same, so add empty "
            "ones for any that should count",
            counted(gaps, "gap"), steps.back().second->line);
    }
}

}  // namespace

Timeline Timeline::of(const Records& records, SeriesState& state, Reading& reading) {
    find_columns(records, state, reading);
    std::optional<size_t> series_column;
    if (!state.series_column.empty()) series_column = records.require(state.series_column, "--series-column");

    std::vector<Moment> moments;
    Dictionary series;
    std::vector<double> counts;  // by series
    records.scan([&](const Records::Row& row) {
        const int64_t own = series.add(series_column ? records.word(row, *series_column) : "");
        counts.resize(series.size());
        moments.push_back({own, counts[own]++, row.number, row.line});
    });
    std::optional<size_t> clock_column;
    if (!state.date_column.empty()) {
        read_times(records, state, reading.options, moments);
        clock_column = add_clock(records, moments);
    }
    std::ranges::sort(moments, {},
                      [](const Moment& each) { return std::tuple(each.series, each.time, each.row); });
    check_steps(moments, reading);
    return {std::move(moments), series.words(), clock_column};
}

}  // namespace ortrain
