#include "data/encoders/series_layout.h"

#include "data/encoders/feature_choice.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr int64_t any = FieldSpec::any;

/// The ways to read an input, the likeliest first. A window of 0 is not given, and columns may stay open.
std::vector<WindowLayout> readings_of(const FieldSpec& input, int64_t window) {
    const Extents& shape = input.shape;
    if (shape.empty() || shape.size() > 2 || !is_float(input.dtype) || std::ranges::count(shape, 0) > 0) {
        throw bad_input(
            "a forecast takes floats for some rows and their features, but '{}' is {} {}; save its windows "
            "in an .npz file",
            input.name, input.dtype, format_wanted(shape));
    }
    const bool is_open = std::ranges::count(shape, any) > 0;
    if (is_open && window == 0)
        throw bad_input("'{}' takes {}, which leaves the length of a window open; add --window ROWS",
                        input.name, format_wanted(shape));
    std::vector<WindowLayout> readings;
    if (shape.size() == 2) {
        for (const int time : {0, 1}) {
            const int64_t rows = shape[time] == any ? window : shape[time];
            if (window == 0 || rows == window) readings.push_back({shape, rows, shape[1 - time], time == 0});
        }
    } else if (is_open || window == 0) {
        readings.push_back({shape, is_open ? window : shape[0], 1});
    } else if (shape[0] % window == 0) {
        readings.push_back({shape, window, shape[0] / window});
    }
    if (!readings.empty()) return readings;
    throw bad_input("'{}' takes {}, which is no window of {} rows; change --window, or leave it out",
                    input.name, format_wanted(shape), window);
}

Names columns_of(const Features& features) {
    Names names;
    for (const Feature& feature : features) names.push_back(feature.column);
    return names;
}

}  // namespace

void choose_window(const Records& records, const Records::Columns& candidates,
                   const ColumnStatistics& statistics, const FieldSpec& input, SeriesState& state,
                   Reading& reading) {
    const std::vector<WindowLayout> readings = readings_of(input, state.window);
    std::vector<Records::Columns> choices{candidates};
    if (reading.options.feature_columns.empty())
        choices.push_back(records.require_all(columns_of(state.labels), "--label-column"));
    for (const Records::Columns& columns : choices) {
        const Features all = describe_columns(records, columns, statistics, reading.options);
        for (const WindowLayout& layout : readings) {
            const std::optional<Features> features = fit_features(all, {layout.columns}, reading);
            if (!features) continue;
            state.features = *features;
            state.window = layout.rows;
            state.time_first = layout.time_first;
            return reading.note("a window is {} of {}", counted(state.window, "row"),
                                listed(columns_of(*features)));
        }
    }
    throw misfit(describe_columns(records, candidates, statistics, reading.options), input);
}

WindowLayout input_layout(const FieldSpec& input, const SeriesState& state) {
    const int64_t width = width_of(state.features);
    for (WindowLayout layout : readings_of(input, state.window)) {
        if (layout.time_first != state.time_first || (layout.columns != any && layout.columns != width))
            continue;
        layout.columns = width;
        layout.shape = input.shape.size() == 1 ? Extents{layout.rows * width}
                       : layout.time_first     ? Extents{layout.rows, width}
                                               : Extents{width, layout.rows};
        return layout;
    }
    throw misfit(state.features, input);
}

// Where both axes could be time, it lies as in the input.
WindowLayout output_layout(const Extents& output, const SeriesState& state) {
    const int64_t labels = std::ssize(state.labels);
    const int64_t count = element_count(output);
    if (count > 0 && output.size() < 2 && count % labels == 0) return {output, count / labels, labels};
    for (const bool time_first : {state.time_first, !state.time_first}) {
        if (count > 0 && output.size() == 2 && output[time_first ? 1 : 0] == labels)
            return {output, count / labels, labels, time_first};
    }
    throw bad_input(
        "the model gives {}, which is no forecast of {} ({}); name each column that it forecasts with "
        "--label-column",
        format_extents(output), counted(labels, "column"), listed(columns_of(state.labels)));
}

}  // namespace ortrain
