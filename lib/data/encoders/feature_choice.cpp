#include "data/encoders/feature_choice.h"

#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "data/encoders/date_column.h"
#include "data/encoders/number_fields.h"
#include "data/words.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

/// More are free text or keys.
constexpr int64_t most_categories = 10'000;

bool is_unnamed(const std::string& name) { return folded(name).starts_with("unnamed"); }

/// A list that is shorter than the others is more likely a fault than a value that nobody knows.
bool is_item_of_list(const Records& records, const std::string& name) {
    const auto is_position = [](const auto& part) {
        return read_whole_number({part.begin(), part.end()}).has_value();
    };
    return records.traits().is_typed &&
           std::ranges::any_of(std::views::split(name, '.') | std::views::drop(1), is_position);
}

bool holds_dates(std::span<const std::string> words) {
    constexpr size_t sample_size = 200;
    return are_dates(words.first(std::min(words.size(), sample_size)));
}

/// One way to settle what a table leaves open.
struct Choices {
    bool keys;       ///< columns such as "id" are features
    bool binary;     ///< two categories take one entry
    bool merged;     ///< 'Bern' and 'BERN' are one category
    bool dates;      ///< are amounts, and not categories
    bool flags;      ///< columns with missing values take one more entry
    bool constants;  ///< a column with the same word in every row is a feature
};

Features encoded(Features features, Choices choices) {
    std::erase_if(features, [&](const Feature& feature) {
        const bool is_constant = feature.encoding == OneHot && feature.width() == 1 && !feature.flagged;
        return feature.width() == 0 || (!choices.keys && is_key(feature)) ||
               (!choices.constants && is_constant);
    });
    for (Feature& feature : features) {
        feature.flagged &= choices.flags;
        if (feature.encoding == Date && !choices.dates) feature.encoding = OneHot;
        if (feature.encoding == Date) feature.categories.clear();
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
        reading.note("left out as keys, as empty or as constant: {}; --feature-column chooses the features",
                     listed(names));
}

/// The likeliest first. Columns that the user has named are all kept.
std::vector<Choices> all_choices(bool are_named) {
    std::vector<Choices> all;
    for (const bool keys : {are_named, true}) {
        for (const bool dates : {true, false}) {
            for (const bool merged : {true, false}) {
                for (const bool binary : {false, true}) {
                    for (const bool constants : {true, are_named}) {
                        for (const bool flags : {true, false})
                            all.push_back({keys, binary, merged, dates, flags, constants});
                    }
                }
            }
        }
    }
    return all;
}

/// It also settles their order.
ColumnStatistics::Spread spread_of_dates(Feature& feature, const Records& records, size_t column,
                                         const DataOptions& options) {
    const DateColumn dates(records, column, options.date_order, std::nullopt);
    feature.date_order = dates.order();
    std::vector<double> all;
    records.scan([&](const Records::Row& row) {
        if (const std::optional<double> days = dates.days(row)) all.push_back(*days);
    });
    return spread_of(all);
}

void learn_scales(Features& features, const Records& records, const ColumnStatistics& statistics,
                  const DataOptions& options) {
    for (Feature& feature : features) {
        if (!feature.is_amount()) continue;
        const size_t column = records.require(feature.column, "--feature-column");
        learn_scale(feature,
                    feature.encoding == Date ? spread_of_dates(feature, records, column, options)
                                             : statistics.spread(column),
                    !options.raw_features);
        if (is_item_of_list(records, feature.column)) feature.fill.reset();
    }
}

}  // namespace

bool is_key(const Feature& feature) {
    const std::string name = folded(feature.column);
    return is_unnamed(name) || name == "id" || name == "index" || name == "rownames" ||
           name.ends_with("_id") || feature.column.ends_with("Id");
}

Features describe_columns(const Records& records, Records::Columns columns,
                          const ColumnStatistics& statistics, const DataOptions& options) {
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
    std::set<size_t> gapped;
    if (!categories.empty()) {
        records.scan([&](const Records::Row& row) {
            for (auto& [column, words] : categories) {
                const std::string_view word = trimmed(row.text(column));
                if (word.empty()) gapped.insert(column);
                if (!word.empty() && words.size() <= most_categories) words.add(word);
            }
        });
    }
    Features features;
    for (const size_t column : columns) {
        Feature& feature = features.emplace_back(records.names()[column]);
        feature.flagged = statistics.has_missing(column) && !is_item_of_list(records, feature.column);
        if (!categories.contains(column)) {
            if (!is_key(feature))  // which may yet be left out
                statistics.refuse_all_missing(column, "add --ignore-column " + shown(feature.column));
            continue;
        }
        feature.categories = categories[column].words();
        const bool may_be_dates = !options.as_version_1 && std::ranges::count(forced, column) == 0;
        feature.encoding = may_be_dates && holds_dates(feature.categories) ? Date : OneHot;
        if (feature.encoding == OneHot) feature.flagged = gapped.contains(column);
        std::ranges::sort(feature.categories);
    }
    return features;
}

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
    const Features all = describe_columns(records, candidates, statistics, reading.options);
    std::optional<Features> features = fit_features(all, input.shape, reading);
    if (!features) throw misfit(all, input);
    const bool learns = reading.use == DataUse::Training;
    if (learns) learn_scales(*features, records, statistics, reading.options);
    note_encodings(*features, learns && !reading.options.raw_features, reading);
    return *features;
}

std::optional<Features> fit_features(const Features& all, const Extents& shape, Reading& reading) {
    const auto is_free_text = [](const Feature& feature) { return feature.width() > most_categories; };
    for (const Choices choices : all_choices(!reading.options.feature_columns.empty())) {
        Features features = encoded(all, choices);
        if (!shape_for(shape, width_of(features)) || std::ranges::any_of(features, is_free_text)) continue;
        note_left_out(all, features, reading);
        return features;
    }
    return std::nullopt;
}

void learn_scale(Feature& feature, ColumnStatistics::Spread spread, bool standardises) {
    if (std::isfinite(spread.mean)) feature.fill = spread.mean;
    if (!standardises) return;
    if (!std::isfinite(spread.deviation))
        throw bad_input("the values of {} are too large to standardise; rescale them", shown(feature.column));
    feature.mean = spread.mean;
    feature.deviation = spread.deviation > 0 ? spread.deviation : 1;
}

void note_encodings(const Features& features, bool are_standardised, Reading& reading) {
    Names amounts;
    Names flagged;
    for (const Feature& feature : features) {
        if (feature.flagged) flagged.push_back(feature.column);
        if (feature.encoding == Date) reading.note("{} is a date, and counts in days", shown(feature.column));
        if (feature.is_amount()) {
            amounts.push_back(feature.column);
        } else {
            reading.note("{} is {}: {}", shown(feature.column),
                         feature.encoding == OneHot ? "one-hot" : "0 or 1", listed(feature.categories));
        }
    }
    if (!amounts.empty()) {
        reading.note("these features are {}: {}",
                     are_standardised ? "standardised, which --no-standardize turns off" : "fed as they are",
                     listed(amounts));
    }
    if (!flagged.empty())
        reading.note("the input has the width to flag missing values, so its last entries do that for {}",
                     listed(flagged));
}

int64_t width_of(const Features& features) {
    return std::transform_reduce(features.begin(), features.end(),
                                 std::ranges::count_if(features, &Feature::flagged), std::plus(),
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
        if (feature.is_amount()) {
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
    std::string remedy = shape_for(input.shape, std::ssize(numbers)) && texts.size() <= 12
                             ? "the numbers alone would fit, with" + ignoring
                             : "choose columns with --feature-column or --ignore-column";
    if (input.shape.size() == 2) remedy += ". For windows of consecutive rows, add --task forecast";
    for (const Feature& feature : features) {
        if (feature.encoding == Feature::Encoding::OneHot && std::ranges::count(feature.categories, "NA") > 0)
            remedy += fmt::format(". 'NA' is a value of {}; empty those cells if they are missing",
                                  shown(feature.column));
    }
    const int64_t flags =
        std::ranges::count_if(features, [](const Feature& each) { return each.flagged && each.width() > 0; });
    const int64_t width = width_of(features) - std::ranges::count_if(features, &Feature::flagged);
    return bad_input("'{}' takes {}, but the table gives {} features{}: {} of numbers ({}){}; {}", input.name,
                     format_wanted(input.shape), width,
                     flags > 0 ? fmt::format(", or {} with flags for missing values", width + flags) : "",
                     numbers.size(), listed(numbers), one_hot, remedy);
}

}  // namespace ortrain
