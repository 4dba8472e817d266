#include "data/encoders/feature_choice.h"

#include <cmath>
#include <numeric>

#include "data/encoders/number_fields.h"
#include "data/words.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

/// More are free text or keys.
constexpr int64_t most_categories = 10'000;

bool is_unnamed(const std::string& name) { return folded(name).starts_with("unnamed"); }

bool is_key(const Feature& feature) {
    const std::string name = folded(feature.column);
    return is_unnamed(name) || name == "id" || name == "index" || name == "rownames" ||
           name.ends_with("_id") || feature.column.ends_with("Id");
}

/// Each column as a number or as one-hot, before the model's width has its say. An empty one has no width.
Features describe(const Records& records, Records::Columns columns, const ColumnStatistics& statistics,
                  const DataOptions& options) {
    std::erase_if(columns, [&](size_t column) {
        return statistics.is_empty(column) && is_unnamed(records.names()[column]);
    });
    const Records::Columns forced = records.require_all(options.category_columns, "--category-column");
    std::map<size_t, Dictionary> categories;
    for (const size_t column : columns) {
        if (statistics.is_empty(column) || !statistics.holds_numbers(column) ||
            std::ranges::count(forced, column) > 0)
            categories[column];
    }
    if (!categories.empty()) {
        records.scan([&](const Records::Row& row) {
            for (auto& [column, words] : categories) {
                const std::string_view word = trimmed(row.text(column));
                if (!word.empty() && words.size() <= most_categories) words.add(word);
            }
        });
    }
    Features features;
    for (const size_t column : columns) {
        Feature& feature = features.emplace_back(records.names()[column]);
        if (!categories.contains(column)) {
            if (!is_key(feature))  // which may yet be left out
                statistics.refuse_all_missing(column, "add --ignore-column " + shown(feature.column));
            continue;
        }
        feature.encoding = OneHot;
        feature.categories = categories[column].words();
        std::ranges::sort(feature.categories);
    }
    return features;
}

/// One way to settle what a table leaves open.
struct Choices {
    bool keys;    ///< columns such as "id" are features
    bool binary;  ///< two categories take one entry
    bool merged;  ///< 'Bern' and 'BERN' are one category
};

Features encoded(Features features, Choices choices) {
    std::erase_if(features, [&](const Feature& feature) {
        return feature.width() == 0 || (!choices.keys && is_key(feature));
    });
    for (Feature& feature : features) {
        if (choices.merged && feature.width() <= most_categories)
            feature.categories = merged_spellings(feature.categories);
        if (choices.binary && feature.categories.size() == 2) feature.encoding = Binary;
    }
    return features;
}

void note_left_out(const Features& all, const Features& kept, Reading& reading) {
    Names names;
    for (const Feature& feature : all) {
        if (std::ranges::count(kept, feature.column, &Feature::column) == 0) names.push_back(feature.column);
    }
    if (!names.empty())
        reading.note("left out as keys or as empty: {}; --feature-column chooses the features",
                     listed(names));
}

/// The likeliest encoding of the columns that gives the model's width.
Features fit_to(const FieldSpec& input, const Features& all, Reading& reading) {
    const auto is_free_text = [](const Feature& feature) { return feature.width() > most_categories; };
    for (const bool keys : {!reading.options.feature_columns.empty(), true}) {
        for (const bool merged : {true, false}) {
            for (const bool binary : {false, true}) {
                Features features = encoded(all, {keys, binary, merged});
                if (!shape_for(input.shape, width_of(features)) ||
                    std::ranges::any_of(features, is_free_text))
                    continue;
                note_left_out(all, features, reading);
                return features;
            }
        }
    }
    throw misfit(all, input);
}

void standardise(Features& features, const Records& records, const ColumnStatistics& statistics,
                 Reading& reading) {
    const bool wanted = !reading.options.raw_features && reading.use == DataUse::Training;
    Names numbers;
    for (Feature& feature : features) {
        if (feature.encoding != Number) {
            reading.note("{} is {}: {}", shown(feature.column),
                         feature.encoding == OneHot ? "one-hot" : "0 or 1", listed(feature.categories));
            continue;
        }
        numbers.push_back(feature.column);
        if (!wanted) continue;
        const ColumnStatistics::Spread spread =
            statistics.spread(records.require(feature.column, "--feature-column"));
        if (!std::isfinite(spread.deviation))
            throw bad_input("the values of {} are too large to standardise; rescale them",
                            shown(feature.column));
        feature.mean = spread.mean;
        feature.deviation = spread.deviation > 0 ? spread.deviation : 1;
    }
    if (numbers.empty()) return;
    reading.note("these features are {}: {}",
                 wanted ? "standardised, which --no-standardize turns off" : "fed as they are",
                 listed(numbers));
}

}  // namespace

Records::Columns candidate_columns(const Records& records, const Records::Columns& labels,
                                   const Reading& reading) {
    const DataOptions& options = reading.options;
    Records::Columns columns = records.require_all(options.feature_columns, "--feature-column");
    for (const size_t label : labels) {
        if (std::ranges::count(columns, label) > 0)
            throw bad_input("{} is both a feature and a label; drop it from --feature-column",
                            shown(records.names()[label]));
    }
    if (columns.empty()) {
        columns.resize(records.names().size());
        std::iota(columns.begin(), columns.end(), 0);
        for (const size_t column : extra_columns(records, reading)) std::erase(columns, column);
    }
    for (const size_t column : records.require_all(options.ignored_columns, "--ignore-column"))
        std::erase(columns, column);
    for (const size_t column : labels) std::erase(columns, column);
    return columns;
}

Features choose_features(const Records& records, const Records::Columns& candidates,
                         const ColumnStatistics& statistics, const FieldSpec& input, Reading& reading) {
    Features features = fit_to(input, describe(records, candidates, statistics, reading.options), reading);
    standardise(features, records, statistics, reading);
    return features;
}

int64_t width_of(const Features& features) {
    return std::transform_reduce(features.begin(), features.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Feature::width));
}

std::optional<Extents> shape_for(Extents wanted, int64_t width) {
    if (const auto open = std::ranges::find(wanted, FieldSpec::any); open != wanted.end()) {
        *open = 1;
        if (std::ranges::count(wanted, FieldSpec::any) > 0) return std::nullopt;
        *open = width / std::max<int64_t>(element_count(wanted), 1);
    }
    return width > 0 && element_count(wanted) == width ? std::optional(wanted) : std::nullopt;
}

Error misfit(const Features& features, const FieldSpec& input) {
    Names numbers;
    Names texts;
    std::string ignoring;
    for (const Feature& feature : features) {
        if (feature.encoding == Number) {
            numbers.push_back(feature.column);
            continue;
        }
        const int64_t width = feature.width();
        texts.push_back(width == 0
                            ? feature.column + " (empty)"
                            : fmt::format("{} ({}{})", feature.column, width > most_categories ? "over " : "",
                                          std::min(width, most_categories)));
        ignoring += " --ignore-column " + shown(feature.column);
    }
    const std::string one_hot =
        texts.empty() ? "" : fmt::format(", and as one-hot the values of {}", listed(texts));
    const std::string remedy = shape_for(input.shape, std::ssize(numbers)) && texts.size() <= 12
                                   ? "the numbers alone would fit, with" + ignoring
                                   : "choose columns with --feature-column or --ignore-column";
    return bad_input("'{}' takes {}, but the table gives {} features: {} of numbers ({}){}; {}", input.name,
                     format_wanted(input.shape), width_of(features), numbers.size(), listed(numbers), one_hot,
                     remedy);
}

}  // namespace ortrain
