#include "data/encoders/table_labels.h"

#include <cmath>
#include <ranges>
#include <set>

#include "data/encoders/classes.h"
#include "data/encoders/label_sets.h"
#include "data/encoders/tokenizer_files.h"
#include "data/numbers.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

/// What the numbers in some columns look like.
struct Census {
    std::set<double> values;  ///< the first three that differ
    bool whole = true;
    bool probabilities = true;

    Census(const Records& records, const Records::Columns& columns, const ColumnStatistics& statistics) {
        records.scan([&](const Records::Row& row) {
            for (const size_t column : columns) {
                const double value = statistics.number(row, column);
                if (values.size() < 3) values.insert(value);
                whole &= value == std::trunc(value);
                probabilities &= value >= 0 && value <= 1;
            }
        });
    }
};

/// Numbers in a new label column do not stand for the words that the old one had.
void forget_old_classes(const Records& records, size_t column, Reading& reading) {
    std::vector<std::string>& classes = reading.settled.classes;
    if (classes.empty() || read_number(classes.front()).is_number()) return;
    bool numbers = true;
    records.scan([&](const Records::Row& row) { numbers &= read_number(row.text(column)).is_number(); });
    if (numbers) classes.clear();
}

}  // namespace

Records::Columns choose_label_columns(const Records& records, Reading& reading) {
    std::vector<std::string>& names = reading.settled.label_columns;
    const std::vector<std::string> trained = names;
    if (!reading.options.label_columns.empty()) names = reading.options.label_columns;
    const auto is_there = [&](std::string_view name) { return !records.find_all(name).empty(); };
    const auto usual = std::ranges::find_if(label_column_names, is_there);
    const bool found = names.empty() ? usual != label_column_names.end() : is_there(names.front());
    reading.use_flags<LabelOptions>();
    const bool are_named = reading.use == DataUse::Training && !reading.options.label_columns.empty();
    if (!found && !are_named) reading.lack_labels();
    if (!reading.wants_labels() && !found) return {};
    if (names.empty()) {
        if (!found) {
            throw bad_input(
                "no column is named label, target or class; choose among {} with --label-column{}",
                listed(records.names()),
                !takes_text(reading) ? "" : ", or add --loss causal-lm to learn the text itself");
        }
        names = {std::string(*usual)};
        if (reading.wants_labels())
            reading.note("{} is taken for the labels; --label-column chooses another", shown(names.front()));
    }
    Records::Columns columns = records.require_all(names, "--label-column");
    names = records.names(columns);
    if (reading.use == DataUse::Training && !trained.empty() &&
        folded(trained.front()) != folded(names.front()))
        forget_old_classes(records, columns.front(), reading);
    return columns;
}

ColumnStatistics::Marks label_marks(const Records::Columns& columns, const Reading& reading) {
    ColumnStatistics::Marks marks;
    for (const size_t column : columns) marks[column] = reading.settled.label_decimal_mark;
    return marks;
}

TableLabels::TableLabels(const Records& records, Records::Columns columns, const ColumnStatistics& statistics,
                         Reading& reading)
    : records_(records), columns_(std::move(columns)), statistics_(statistics), reading_(reading) {
    const bool are_sets = reading.wants_labels() && are_label_sets(records, columns_, reading);
    if (are_sets) encode_label_sets(records, columns_, reading);
    if (are_sets || !reading.wants_labels()) {
        columns_.clear();
        return;
    }
    if (reading.needs.labels != Labels::Classes && known_classes(reading).names.empty()) {
        for (const size_t column : columns_)
            statistics.refuse_all_missing(column, "name another with --label-column");
    }
    const bool wants_one = reading.needs.labels == Labels::Classes && !reading.needs.loss_is_open;
    if (wants_one && columns_.size() > 1 && !are_probabilities()) {
        throw bad_input(
            "the loss takes one class for each example, but {} columns are labels; name one, or add --loss "
            "mse",
            columns_.size());
    }
    named_ = columns_.size() == 1 && are_classes();
    order_as_classes();
    labels_ = named_ ? Tensor(DType::I64, {statistics.rows()})
                     : Tensor(DType::F32, {statistics.rows(), std::ssize(columns_)});
}

bool TableLabels::are_probabilities() const {
    const auto holds_numbers = [&](size_t column) { return statistics_.holds_numbers(column); };
    return std::ranges::all_of(columns_, holds_numbers) &&
           Census(records_, columns_, statistics_).probabilities;
}

/// For one column. Numbers are amounts for a model with one output, unless they cannot be.
bool TableLabels::are_classes() const {
    const DataNeeds& needs = reading_.needs;
    if (needs.labels == Labels::Classes || (needs.loss_is_open && needs.classes > 1) ||
        !statistics_.holds_numbers(columns_.front()))
        return true;
    if (has_numbers_for_classes(reading_)) return true;
    const bool follows_training = reading_.use == DataUse::HeldOut && !reading_.options.preprocessing.empty();
    if (needs.labels == Labels::Numbers && (!needs.loss_is_open || follows_training)) return false;
    const Census census(records_, columns_, statistics_);
    if (needs.labels == Labels::Numbers) return census.values == std::set{-1.0, 1.0};
    return !census.probabilities && census.whole && census.values.size() <= 2;
}

/// Columns that bear the names of the model's outputs go in their order.
void TableLabels::order_as_classes() {
    const std::vector<std::string> known = known_classes(reading_).names;
    if (known.size() != columns_.size()) return;
    const ClassIndex classes(known);
    std::map<int64_t, size_t> by_class;
    for (const size_t column : columns_) {
        if (const std::optional<int64_t> number = classes.find(records_.names()[column]))
            by_class[*number] = column;
    }
    if (by_class.size() != columns_.size()) return;
    std::ranges::copy(std::views::values(by_class), columns_.begin());
    reading_.settled.label_columns = records_.names(columns_);
}

void TableLabels::add(const Records::Row& row) {
    for (const size_t column : columns_) {
        if (named_) {
            const std::string_view label = records_.word(row, column);
            if (label.ends_with(']') && (label.starts_with("['") || label.starts_with("[\""))) {
                throw bad_input(
                    "line {}: {} is {}, a list that was saved as text; save the data as JSON Lines", row.line,
                    shown(records_.names()[column]), shown(label));
            }
            labels_.elements<int64_t>()[filled_++] = names_.add(label);
            first_lines_.resize(names_.size(), row.line);
        } else {
            labels_.elements<float>()[filled_++] = number(row, column);
        }
    }
}

float TableLabels::number(const Records::Row& row, size_t column) const {
    const double value = statistics_.number_or_truth(row, column);
    if (reading_.needs.labels == Labels::Binary && (value < 0 || value > 1)) {
        throw bad_input(
            "line {}: {} is {}, but bce-logits takes labels from 0 to 1, or two classes; relabel the rows, "
            "or add --loss mse if these are amounts",
            row.line, shown(records_.names()[column]), shown(row.text(column)));
    }
    if (std::abs(value) > std::numeric_limits<float>::max())
        throw bad_input("line {}: the label {} is too large for float32; rescale the column", row.line,
                        value);
    return static_cast<float>(value);
}

void TableLabels::finish_classes() {
    const auto place_of = [&](size_t name) { return fmt::format("line {}", first_lines_[name]); };
    const std::vector<int64_t> numbers = number_classes(names_.words(), place_of, reading_);
    for (int64_t& label : labels_.elements<int64_t>()) label = numbers[label];
    reading_.contents.arrays["labels"] = labels_;
}

void TableLabels::finish() {
    if (columns_.empty()) return;
    if (named_) return finish_classes();
    reading_.contents.arrays["labels"] = labels_;
    if (reading_.use == DataUse::Training) {
        const std::optional<DecimalMark> mark = statistics_.decimal_mark(columns_.front());
        const auto agrees = [&](size_t column) { return statistics_.decimal_mark(column) == mark; };
        reading_.settled.label_decimal_mark = std::ranges::all_of(columns_, agrees) ? mark : std::nullopt;
    }
}

}  // namespace ortrain
