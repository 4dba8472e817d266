#include "data/encoders/series_windows.h"

#include <cmath>
#include <numeric>

#include "data/encoders/feature_cells.h"
#include "data/encoders/feature_choice.h"
#include "data/encoders/table_labels.h"
#include "data/encoders/timeline.h"
#include "formats/elements.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;
using Moments = std::span<const Timeline::Moment>;

/// Consecutive rows of another array.
class WindowArray final : public LazyArray {
public:
    WindowArray(std::shared_ptr<const LazyArray> rows, Rows starts, WindowLayout layout)
        : rows_(std::move(rows)), starts_(std::move(starts)), layout_(std::move(layout)) {}

    int64_t examples() const override { return std::ssize(starts_); }
    Extents shape() const override { return layout_.shape; }

    void write(int64_t example, const Selection& selection, DType dtype, std::byte* to) const override {
        std::vector<float> row(layout_.columns);
        std::vector<float> window(layout_.rows * layout_.columns);
        for (int64_t at = 0; at < layout_.rows; ++at) {
            rows_->write(starts_[example] + at, selection, DType::F32,
                         reinterpret_cast<std::byte*>(row.data()));
            for (int64_t column = 0; column < layout_.columns; ++column)
                window[layout_.index(at, column)] = row[column];
        }
        convert_elements(
            {DType::F32, reinterpret_cast<const std::byte*>(window.data()), std::ssize(window), 1}, dtype,
            to);
    }

private:
    std::shared_ptr<const LazyArray> rows_;
    Rows starts_;
    WindowLayout layout_;
};

/// Some features' values at each moment.
class Values {
public:
    /// The features must outlive it.
    Values(Features& features, const Records& records, const ColumnStatistics& statistics, Moments moments,
           const DataOptions& options)
        : features_(features), moments_(moments) {
        for (Feature& feature : features)
            feature.date_order = encoders_.emplace_back(feature, records, statistics, options).date_order();
        values_.reserve(moments.size() * features.size());
        records.scan([&](const Records::Row& row) {
            for (CellEncoder& encoder : encoders_) values_.push_back(encoder.read(row));
        });
    }

    std::span<const CellEncoder> encoders() const { return encoders_; }
    int64_t bytes() const { return std::ssize(values_) * sizeof(values_[0]); }

    std::span<const std::optional<double>> at(const Timeline::Moment& moment) const {
        return std::span(values_).subspan(moment.row * features_.size(), features_.size());
    }

    /// From the moments before `end` alone.
    void learn_scales(double end, bool standardises) {
        for (size_t column = 0; column < features_.size(); ++column) {
            Feature& feature = features_[column];
            if (!feature.is_amount()) continue;
            std::vector<double> known;
            for (const Timeline::Moment& moment : moments_) {
                if (moment.time < end && at(moment)[column]) known.push_back(*at(moment)[column]);
            }
            if (known.empty())
                throw bad_input("{} has no value to train on; add --ignore-column {}", shown(feature.column),
                                shown(feature.column));
            learn_scale(feature, spread_of(known), standardises);
        }
    }

    /// For a feature_array(). A missing value is the last known one of its series, and never a later one.
    std::vector<float> cells(DType dtype) const {
        std::vector<float> cells;
        std::vector<std::optional<double>> last;
        int64_t series = -1;
        for (const Timeline::Moment& moment : moments_) {
            if (std::exchange(series, moment.series) != moment.series)
                last.assign(features_.size(), std::nullopt);
            for (size_t column = 0; column < features_.size(); ++column) {
                if (at(moment)[column]) last[column] = at(moment)[column];
                cells.push_back(encoders_[column].encode(last[column], moment.line, dtype));
            }
            add_flags(features_, at(moment), cells);
        }
        return cells;
    }

private:
    Features& features_;
    Moments moments_;
    std::vector<CellEncoder> encoders_;
    std::vector<std::optional<double>> values_;  ///< by row of the file, then by feature
};

/// Those that the flags name, one with a usual name, or else all that hold numbers.
Names choose_labels(const Records& records, const Records::Columns& candidates,
                    const ColumnStatistics& statistics, const DataOptions& options) {
    if (!options.label_columns.empty())
        return records.names(records.require_all(options.label_columns, "--label-column"));
    if (const std::optional<size_t> usual = records.find_any(label_column_names))
        return {records.names()[*usual]};
    Names names;
    for (const Feature& feature : describe_columns(records, candidates, statistics, options)) {
        if (feature.encoding == Number && !is_key(feature)) names.push_back(feature.column);
    }
    if (names.empty()) throw bad_input("no column holds numbers to forecast; name one with --label-column");
    return names;
}

/// Makes a table's rows the examples of a forecast.
class SeriesEncoder {
public:
    SeriesEncoder(const Records& records, const SeriesRequest& request, Reading& reading)
        : records_(records),
          request_(request),
          reading_(reading),
          options_(reading.options),
          input_(reading.lone_input("the windows of a forecast")),
          is_new_(!reading.settled.series),
          state_(reading.settled.series.value_or(SeriesState{})) {
        take_flags();
        timeline_ = Timeline::of(records, state_, reading);
    }

    void encode() {
        const ColumnStatistics statistics(records_, marks(), options_.decimal_mark);
        if (is_new_) choose_columns(statistics);
        past_ = input_layout(input_, state_);
        future_ = output_layout(request_.output_for({input_.name, input_.dtype, past_.shape}), state_);
        if (is_new_) check_labels_are_meant();

        Values features(state_.features, records_, statistics, timeline_.moments, options_);
        Features labels(reading_.wants_labels() ? state_.labels.size() : 0);
        for (size_t at = 0; at < labels.size(); ++at)
            labels[at] = {.column = state_.labels[at].column, .fill = 0};
        const Values actual(labels, records_, statistics, timeline_.moments, options_);
        reading_.wants_labels() ? list_windows(actual) : list_last_windows();

        const bool learns = reading_.use == DataUse::Training;
        const double end = learns && options_.validation_split ? split(*options_.validation_split) : INFINITY;
        if (is_new_ && learns) {
            features.learn_scales(end, !options_.raw_features);
            Values(state_.labels, records_, statistics, timeline_.moments, options_)
                .learn_scales(end, !options_.raw_features);
        }
        if (is_new_) note_encodings(state_.features, learns && !options_.raw_features, reading_);
        report_gaps(features.encoders(), "each with the last value before it", reading_);

        add_array(input_.name, rows_of(state_.features, features.cells(input_.dtype), past_), starts_, past_);
        if (reading_.wants_labels()) add_labels(rows_of(labels, actual.cells(DType::F32), future_));
        add_label_scale();
        reading_.contents.loading_bytes += features.bytes() + 2 * actual.bytes() +
                                           std::ssize(timeline_.moments) * 2 * sizeof(Timeline::Moment);
        reading_.settled.series = state_;
    }

private:
    const Timeline::Moment& moment(int64_t at) const { return timeline_.moments[at]; }

    void take_flags() {
        reading_.use_flags<FeatureOptions>();
        if (!request_.date_column.empty()) state_.date_column = request_.date_column;
        if (!request_.series_column.empty()) state_.series_column = request_.series_column;
        state_.window = request_.window.value_or(state_.window);
        if (is_new_) return;
        const auto check = [&](const Names& given, Features& trained, std::string_view flag) {
            if (!given.empty() && !std::ranges::equal(given, trained, {}, folded, [](const Feature& each) {
                    return folded(each.column);
                }))
                throw bad_input(
                    "the model was trained on other columns than {} names; leave it out, or start from the "
                    "untrained model",
                    flag);
            for (Feature& feature : trained) {
                if (options_.raw_features) std::tie(feature.mean, feature.deviation) = std::pair(0, 1);
            }
        };
        check(options_.feature_columns, state_.features, "--feature-column");
        check(options_.label_columns, state_.labels, "--label-column");
    }

    ColumnStatistics::Marks marks() const {
        ColumnStatistics::Marks marks;
        for (size_t column = 0; column < records_.names().size(); ++column) marks[column] = std::nullopt;
        for (const Features* features : {&state_.features, &state_.labels}) {
            for (const Feature& feature : *features) {
                if (const std::optional<size_t> column = records_.find(feature.column))
                    marks[*column] = feature.decimal_mark;
            }
        }
        return marks;
    }

    void choose_columns(const ColumnStatistics& statistics) {
        Records::Columns candidates = candidate_columns(records_, {}, reading_);
        for (const std::string& name : {state_.date_column, state_.series_column}) {
            if (!name.empty() && options_.feature_columns.empty())
                std::erase(candidates, records_.find(name));
        }
        if (options_.feature_columns.empty()) std::erase(candidates, timeline_.clock_column);
        reading_.settled.label_columns = choose_labels(records_, candidates, statistics, options_);
        for (const std::string& name : reading_.settled.label_columns) state_.labels.push_back({name});
        choose_window(records_, candidates, statistics, input_, state_, reading_);
        for (Features* features : {&state_.features, &state_.labels}) {
            for (Feature& feature : *features) {
                if (feature.encoding == Number)
                    feature.decimal_mark = statistics.decimal_mark(*records_.find(feature.column));
            }
        }
    }

    /// A flat output may be several steps of one column as well as one step of several.
    void check_labels_are_meant() const {
        const Names& names = reading_.settled.label_columns;
        if (options_.label_columns.empty() && names.size() > 1 && future_.shape.size() < 2)
            throw bad_input(
                "the model's {} may forecast any of {}; name each that it does with --label-column",
                format_extents(future_.shape), listed(names));
        reading_.note("a forecast is the next {} of {}", counted(future_.rows, "row"), listed(names));
    }

    /// Labels are never made up, so a window that lacks one is left out.
    void list_windows(const Values& labels) {
        const int64_t span = past_.rows + future_.rows;
        int64_t left_out = 0;
        int64_t last_gap = -1;
        for (int64_t end = 0; end < std::ssize(timeline_.moments); ++end) {
            if (std::ranges::any_of(labels.at(moment(end)), [](auto value) { return !value; }))
                last_gap = end;
            const int64_t start = end + 1 - span;
            if (start < 0 || moment(start).series != moment(end).series) continue;
            last_gap < start + past_.rows ? add_window(start) : void(++left_out);
        }
        if (left_out > 0)
            reading_.warn("windows with a missing value to forecast are left out: {}", left_out);
        if (starts_.empty()) {
            throw bad_input(
                "a window and its forecast take {} and {} rows, but no series has so many with their labels; "
                "add rows",
                past_.rows, future_.rows);
        }
    }

    void list_last_windows() {
        ForecastOrigins origins{future_};
        for (int64_t end = 0, count = std::ssize(timeline_.moments); end < count; ++end) {
            const Timeline::Moment& last = moment(end);
            if (end + 1 < count && moment(end + 1).series == last.series) continue;
            const int64_t start = end + 1 - past_.rows;
            if (start < 0 || moment(start).series != last.series)
                throw bad_input(
                    "line {}: a forecast needs {} rows, but its series ends here with fewer; add earlier "
                    "ones",
                    last.line, past_.rows);
            add_window(start);
            origins.series.push_back(timeline_.series[last.series]);
            origins.ends.push_back(last.date.empty() ? fmt::format("line {}", last.line) : last.date);
        }
        reading_.contents.originals = std::move(origins);
    }

    void add_window(int64_t start) {
        starts_.push_back(start);
        reading_.contents.lines.push_back(moment(start + past_.rows - 1).line);
    }

    /// Sets the latest windows aside, and trains on those whose labels end before theirs begin. Returns that
    /// time.
    double split(double fraction) {
        const auto first_label = [&](int64_t start) -> auto& { return moment(start + past_.rows); };
        Rows by_time = starts_;
        std::ranges::stable_sort(by_time, {}, [&](int64_t start) { return first_label(start).time; });
        const size_t count = split_rows(std::ssize(starts_), fraction, 0).validation.size();
        const Timeline::Moment& cut = first_label(by_time[by_time.size() - count]);
        RowSplit& rows = reading_.contents.split.emplace();
        for (int64_t example = 0; example < std::ssize(starts_); ++example) {
            if (first_label(starts_[example]).time >= cut.time) rows.validation.push_back(example);
            if (first_label(starts_[example] + future_.rows - 1).time < cut.time)
                rows.training.push_back(example);
        }
        if (rows.training.empty())
            throw bad_input(
                "a validation split of {} leaves no whole forecast before it for training; choose a smaller "
                "fraction",
                fraction);
        reading_.note("validation forecasts the rows from {} on, and training sees none of them",
                      cut.date.empty() ? fmt::format("line {}", cut.line) : shown(cut.date));
        return cut.time;
    }

    void add_labels(const std::shared_ptr<const LazyArray>& rows) {
        Rows starts = starts_;
        for (int64_t& start : starts) start += past_.rows;
        add_array("labels", rows, std::move(starts), future_);

        Names columns;
        for (const Feature& label : state_.labels) columns.push_back(label.column);
        const WindowLayout past{{past_.rows, future_.columns}, past_.rows, future_.columns};
        reading_.contents.originals = ForecastHistory{future_, columns, windows_of(rows, starts_, past)};
    }

    /// One window of two rows serves all examples.
    void add_label_scale() {
        const Features& labels = state_.labels;
        if (std::ranges::none_of(labels, &Feature::is_scaled)) return;
        const int64_t count = future_.rows * future_.columns;
        std::vector<float> cells(2 * count);
        for (int64_t at = 0; at < count; ++at) {
            const Feature& label = labels[at % future_.columns];
            const int64_t place = future_.index(at / future_.columns, at % future_.columns);
            cells[place] = static_cast<float>(label.mean);
            cells[count + place] = static_cast<float>(label.deviation);
        }
        const WindowLayout both{{2, count}, 2, count};
        add_array(label_scale_field, rows_of(Features(count), std::move(cells), both), Rows(starts_.size()),
                  both);
    }

    std::shared_ptr<const LazyArray> rows_of(const Features& features, std::vector<float> cells,
                                             const WindowLayout& layout) {
        reading_.contents.lazy_hash = hash_of(cells, reading_.contents.lazy_hash);
        reading_.contents.lazy_bytes += std::ssize(cells) * sizeof(float);
        return feature_array(features, std::move(cells), {layout.columns});
    }

    std::shared_ptr<const LazyArray> windows_of(std::shared_ptr<const LazyArray> rows, Rows starts,
                                                const WindowLayout& layout) {
        reading_.contents.lazy_bytes +=
            element_count(layout.shape) * sizeof(float) + std::ssize(starts) * sizeof(int64_t);
        return std::make_shared<WindowArray>(std::move(rows), std::move(starts), layout);
    }

    void add_array(const std::string& name, std::shared_ptr<const LazyArray> rows, Rows starts,
                   const WindowLayout& layout) {
        reading_.contents.lazy_hash = hash_of(starts, reading_.contents.lazy_hash);
        reading_.contents.lazy[name] = windows_of(std::move(rows), std::move(starts), layout);
    }

    const Records& records_;
    const SeriesRequest& request_;
    Reading& reading_;
    const DataOptions& options_;
    FieldSpec input_;
    bool is_new_;  ///< or training settled the state
    SeriesState state_;
    Timeline timeline_;
    WindowLayout past_;
    WindowLayout future_;
    Rows starts_;  ///< by example, among the moments
};

}  // namespace

void encode_series(const Records& records, const SeriesRequest& request, Reading& reading) {
    SeriesEncoder(records, request, reading).encode();
}

}  // namespace ortrain
