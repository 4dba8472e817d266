#include "data/encoders/timeline.h"

#include "data/encoders/column_statistics.h"
#include "data/encoders/date_column.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Moment = Timeline::Moment;

constexpr std::array<std::string_view, 5> date_names{"date", "ds", "datetime", "timestamp", "time"};
constexpr std::array<std::string_view, 4> series_names{"unique_id", "item_id", "series_id", "series"};

/// By their first values.
Records::Columns columns_of_dates(const Records& records) {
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
        if (are_dates(samples[column])) columns.push_back(column);
    }
    return columns;
}

std::optional<size_t> find_date_column(const Records& records, const DataOptions& options) {
    const Records::Columns ignored = records.require_all(options.ignored_columns, "--ignore-column");
    const auto is_ignored = [&](size_t column) { return std::ranges::count(ignored, column) > 0; };
    Records::Columns dates = columns_of_dates(records);
    std::erase_if(dates, is_ignored);
    if (dates.size() == 1) return dates.front();
    if (const auto usual = records.find_any(date_names); usual && !is_ignored(*usual)) return usual;
    if (dates.empty()) return std::nullopt;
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
    std::optional<DateColumn> dates;
    if (!statistics.holds_numbers(column))
        state.date_order = dates.emplace(records, column, options.date_order, state.date_order).order();
    records.scan([&](const Records::Row& row) {
        Moment& moment = moments[row.number];
        moment.date = records.word(row, column);
        const std::optional<double> time = dates ? dates->days(row) : statistics.number(row, column);
        if (!time)
            throw bad_input("line {}: {} has no date; fill it in, or drop the row", row.line,
                            shown(state.date_column));
        moment.time = *time;
    });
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
    if (!state.date_column.empty()) read_times(records, state, reading.options, moments);
    std::ranges::sort(moments, {},
                      [](const Moment& each) { return std::tuple(each.series, each.time, each.row); });
    check_steps(moments, reading);
    return {std::move(moments), series.words()};
}

}  // namespace ortrain
