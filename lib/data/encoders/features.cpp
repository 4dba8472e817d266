#include "data/encoders/features.h"

#include "data/encoders/feature_array.h"
#include "data/encoders/feature_choice.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

/// The features keep their order and encoding. Flags can find them under other names, or leave them raw.
Features as_trained(Features trained, const Records& records, const DataOptions& options) {
    const Names names = records.names(records.require_all(options.feature_columns, "--feature-column"));
    if (!trained.empty() && !names.empty() && names.size() != trained.size()) {
        throw bad_input(
            "--feature-column names {} columns, but the model was trained on {}; name as many, or none",
            names.size(), trained.size());
    }
    for (size_t at = 0; at < trained.size() && !names.empty(); ++at) trained[at].column = names[at];
    for (Feature& feature : trained) {
        if (!options.raw_features) break;
        feature.mean = 0;
        feature.deviation = 1;
    }
    return trained;
}

/// What the table's labels or a flag make of a column that the model was trained to read. Empty if nothing.
std::string_view other_role(const Feature& feature, size_t column, const Records& records,
                            const Records::Columns& labels, const DataOptions& options) {
    const auto is_among = [&](const Records::Columns& columns) {
        return std::ranges::count(columns, column) > 0;
    };
    if (is_among(labels)) return "a label";
    if (is_among(records.require_all(options.ignored_columns, "--ignore-column"))) return "ignored";
    const bool forced = is_among(records.require_all(options.category_columns, "--category-column"));
    return forced && feature.encoding == Number ? "a category" : "";
}

/// Whether a new head's table has the features that the body was trained on, and the flags leave them so.
bool has_features(const Features& trained, const Records& records, const Records::Columns& labels,
                  const DataOptions& options) {
    const Records::Columns chosen = records.require_all(options.feature_columns, "--feature-column");
    Records::Columns columns;
    for (const Feature& feature : trained) {
        const std::optional<size_t> column = records.find(feature.column);
        if (!column || !other_role(feature, *column, records, labels, options).empty()) return false;
        columns.push_back(*column);
    }
    return chosen.empty() || chosen == columns;
}

ColumnStatistics::Marks trained_columns(const Features& features, const Records& records,
                                        const Records::Columns& labels, const DataOptions& options) {
    ColumnStatistics::Marks columns;
    for (const Feature& feature : features) {
        const size_t column = records.require(feature.column, "--feature-column");
        if (const std::string_view role = other_role(feature, column, records, labels, options);
            !role.empty()) {
            throw bad_input(
                "{} cannot be {}, since the model was trained to read it as a feature; name {} other columns "
                "with --feature-column, or start from the untrained model",
                shown(feature.column), role, features.size());
        }
        columns[column] = feature.decimal_mark;
    }
    return columns;
}

}  // namespace

void encode_features(const Records& records, Reading& reading) {
    const FieldSpec input = reading.lone_input("a table's features");
    if (!is_float(input.dtype)) {
        throw bad_input(
            "a table's features are floats, but '{}' is {}; save an .npz file, or add --tokenizer for text",
            input.name, input.dtype);
    }
    reading.use_flags<FeatureOptions>();
    const DataOptions& options = reading.options;
    Features& features = reading.settled.features;
    // Under a new head, the record has features but no labels.
    const bool optional = reading.settled.label_columns.empty() && reading.use == DataUse::Training;
    const Records::Columns label_columns = choose_label_columns(records, reading);
    if (optional && (options.as_version_1 || !has_features(features, records, label_columns, options)))
        features.clear();
    features = as_trained(std::move(features), records, options);

    ColumnStatistics::Marks marks = trained_columns(features, records, label_columns, options);
    marks.merge(label_marks(label_columns, reading));
    const Records::Columns candidates =
        features.empty() ? candidate_columns(records, label_columns, reading) : Records::Columns();
    for (const size_t column : candidates) marks[column] = std::nullopt;
    const ColumnStatistics statistics(records, marks, options.decimal_mark);
    if (features.empty()) features = choose_features(records, candidates, statistics, input, reading);
    for (Feature& feature : features) {
        if (feature.encoding == Number && reading.use == DataUse::Training)
            feature.decimal_mark =
                statistics.decimal_mark(records.require(feature.column, "--feature-column"));
    }
    TableLabels labels(records, label_columns, statistics, reading);
    add_feature_array(records, statistics, labels, input, reading);
}

}  // namespace ortrain
