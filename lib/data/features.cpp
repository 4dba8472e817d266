#include "data/features.h"

#include <cmath>
#include <numeric>

#include "data/elements.h"
#include "data/hash.h"
#include "data/table_labels.h"

namespace ortrain {
namespace {

using Feature = Preprocessing::Feature;
using Features = std::vector<Feature>;
using Names = std::vector<std::string>;
using enum Feature::Encoding;

/// More are free text or keys.
constexpr int64_t most_categories = 10'000;

int64_t width_of(const Features& features) {
    return std::transform_reduce(features.begin(), features.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Feature::width));
}

/// Keeps one number for each cell, and spreads categories out as it is gathered.
class FeatureArray : public LazyArray {
public:
    FeatureArray(const Features& features, std::vector<float> cells, Extents shape)
        : cells_(std::move(cells)), shape_(std::move(shape)) {
        for (const Feature& feature : features)
            categories_.push_back(feature.encoding == OneHot ? feature.width() : 0);
    }

    int64_t examples() const override { return std::ssize(cells_) / std::ssize(categories_); }
    Extents shape() const override { return shape_; }

    void write(int64_t row, const Selection&, DType dtype, std::byte* to) const override {
        std::vector<float> values(element_count(shape_));
        const float* cell = &cells_[row * categories_.size()];
        auto next = values.begin();
        for (const int64_t count : categories_) {
            next[count > 0 ? static_cast<int64_t>(*cell) : 0] = count > 0 ? 1 : *cell;
            next += std::max<int64_t>(count, 1);
            ++cell;
        }
        convert_elements(
            {DType::F32, reinterpret_cast<const std::byte*>(values.data()), std::ssize(values), 1}, dtype,
            to);
    }

private:
    std::vector<float> cells_;
    std::vector<int64_t> categories_;  ///< by feature; 0 for one that is written as it is
    Extents shape_;
};

/// The input's shape for so many features, if it can take them.
std::optional<Extents> shape_for(Extents wanted, int64_t width) {
    if (const auto open = std::ranges::find(wanted, ColumnSpec::any); open != wanted.end()) {
        *open = 1;
        if (std::ranges::count(wanted, ColumnSpec::any) > 0) return std::nullopt;
        *open = width / std::max<int64_t>(element_count(wanted), 1);
    }
    return width > 0 && element_count(wanted) == width ? std::optional(wanted) : std::nullopt;
}

bool is_unnamed(const std::string& name) { return folded(name).starts_with("unnamed"); }

bool is_key(const Feature& feature) {
    const std::string name = folded(feature.column);
    return is_unnamed(name) || name == "id" || name == "index" || name == "rownames" ||
           name.ends_with("_id") || feature.column.ends_with("Id");
}

Table::Columns candidate_columns(const Table& table, const Table::Columns& labels,
                                 const DataOptions& options) {
    Table::Columns columns = table.require_all(options.feature_columns, "--feature-column");
    for (const size_t label : labels) {
        if (std::ranges::count(columns, label) > 0)
            throw bad_input("{} is both a feature and a label; drop it from --feature-column",
                            shown(table.names()[label]));
    }
    if (columns.empty()) {
        columns.resize(table.names().size());
        std::iota(columns.begin(), columns.end(), 0);
    }
    for (const size_t column : table.require_all(options.ignored_columns, "--ignore-column"))
        std::erase(columns, column);
    for (const size_t column : labels) std::erase(columns, column);
    return columns;
}

/// Each column as a number or as one-hot, before the model's width has its say. An empty one has no width.
Features describe(const Table& table, Table::Columns columns, const Survey& survey,
                  const DataOptions& options) {
    std::erase_if(
        columns, [&](size_t column) { return survey.is_empty(column) && is_unnamed(table.names()[column]); });
    const Table::Columns forced = table.require_all(options.category_columns, "--category-column");
    std::map<size_t, Dictionary> categories;
    for (const size_t column : columns) {
        if (survey.is_empty(column) || !survey.holds_numbers(column) ||
            std::ranges::count(forced, column) > 0)
            categories[column];
    }
    if (!categories.empty()) {
        table.scan([&](const Table::Row& row) {
            for (auto& [column, words] : categories) {
                const std::string_view word = trimmed(row.cells[column]);
                if (!word.empty() && words.size() <= most_categories) words.add(word);
            }
        });
    }
    Features features;
    for (const size_t column : columns) {
        Feature& feature = features.emplace_back(table.names()[column]);
        if (!categories.contains(column)) {
            if (!is_key(feature))  // which may yet be left out
                survey.refuse_all_missing(column, "add --ignore-column " + shown(feature.column));
            continue;
        }
        feature.encoding = OneHot;
        feature.categories = categories[column].words();
        std::ranges::sort(feature.categories);
    }
    return features;
}

Error misfit(const Features& features, const ColumnSpec& input) {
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
Features fit_to(const ColumnSpec& input, const Features& all, Reading& reading) {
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

void standardise(Features& features, const Table& table, const Survey& survey, Reading& reading) {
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
        const Survey::Spread spread = survey.spread(table.require(feature.column, "--feature-column"));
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

/// The features keep their order and encoding. Flags can find them under other names, or leave them raw.
Features as_trained(Features trained, const Table& table, const DataOptions& options) {
    const Names names = table.names(table.require_all(options.feature_columns, "--feature-column"));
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
std::string_view other_role(const Feature& feature, size_t column, const Table& table,
                            const Table::Columns& labels, const DataOptions& options) {
    const auto is_among = [&](const Table::Columns& columns) {
        return std::ranges::count(columns, column) > 0;
    };
    if (is_among(labels)) return "a label";
    if (is_among(table.require_all(options.ignored_columns, "--ignore-column"))) return "ignored";
    const bool forced = is_among(table.require_all(options.category_columns, "--category-column"));
    return forced && feature.encoding == Number ? "a category" : "";
}

/// Whether a new head's table has the features that the body was trained on, and the flags leave them so.
bool has_features(const Features& trained, const Table& table, const Table::Columns& labels,
                  const DataOptions& options) {
    const Table::Columns chosen = table.require_all(options.feature_columns, "--feature-column");
    Table::Columns columns;
    for (const Feature& feature : trained) {
        const std::optional<size_t> column = table.find(feature.column);
        if (!column || !other_role(feature, *column, table, labels, options).empty()) return false;
        columns.push_back(*column);
    }
    return chosen.empty() || chosen == columns;
}

Survey::Columns trained_columns(const Features& features, const Table& table, const Table::Columns& labels,
                                const DataOptions& options) {
    Survey::Columns columns;
    for (const Feature& feature : features) {
        const size_t column = table.require(feature.column, "--feature-column");
        if (const std::string_view role = other_role(feature, column, table, labels, options);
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

/// Turns one column's cells into the numbers that a FeatureArray keeps.
class Encoder {
public:
    Encoder(const Feature& feature, const Table& table, DType dtype)
        : feature_(feature),
          table_(table),
          column_(table.require(feature.column, "--feature-column")),
          categories_(feature.categories),
          largest_(std::min(value_range(dtype).limit, value_range(DType::F32).limit)) {}

    float operator()(const Table::Row& row, const Survey& survey) {
        if (feature_.encoding == Number) {
            const double value = (survey.number(row, column_) - feature_.mean) / feature_.deviation;
            if (std::abs(value) < largest_) return static_cast<float>(value);
            throw bad_input("line {}: {} is {}, which is too large for the model's input; rescale the column",
                            row.line, shown(feature_.column), shown(row.cells[column_]));
        }
        const int64_t spelling = spellings_.add(table_.word(row, column_));
        if (spelling == std::ssize(category_of_)) category_of_.push_back(find_category(row));
        return static_cast<float>(category_of_[spelling]);
    }

private:
    int64_t find_category(const Table::Row& row) const {
        const std::string_view word = table_.word(row, column_);
        if (const std::optional<int64_t> category = categories_.find_alike(word)) return *category;
        throw bad_input("line {}: {} is {}, but in training it was one of {}; change it, or drop the row",
                        row.line, shown(feature_.column), shown(word), listed(feature_.categories));
    }

    const Feature& feature_;
    const Table& table_;
    size_t column_;
    Dictionary categories_;
    Dictionary spellings_;              ///< that have been met
    std::vector<int64_t> category_of_;  ///< by spelling
    double largest_;
};

/// Whether the cell is the sum or the mean of the others in its column, as a spreadsheet rounds them.
bool sums_up(const Table::Row& row, size_t column, const Survey& survey) {
    const double value = survey.number(row, column);
    const Survey::Spread spread = survey.spread(column);
    const double others = spread.mean * static_cast<double>(survey.rows()) - value;
    return std::min(std::abs(value - others), std::abs(value - spread.mean)) <=
           0.01 * std::abs(value) + 0.05 * spread.deviation;
}

/// A row of totals would be learnt as one more example.
void refuse_totals(const Table& table, const Table::Row& last, const Survey& survey, const Reading& reading) {
    static const Names words{"total", "totals", "grand_total", "sum", "average", "mean"};
    const auto word = std::ranges::find_if(
        last.cells, [](std::string_view cell) { return std::ranges::count(words, folded(cell)) > 0; });
    if (word == last.cells.end() || survey.rows() < 3) return;
    int64_t votes = 0;
    for (const Feature& feature : reading.settled.features) {
        if (feature.encoding == Number)
            votes += sums_up(last, table.require(feature.column, "--feature-column"), survey) ? 1 : -1;
    }
    if (votes > 0)
        throw bad_input("line {}: it says {}, and only sums up the other rows; drop it", last.line,
                        shown(*word));
}

void encode_rows(const Table& table, const Survey& survey, TableLabels& labels, const ColumnSpec& input,
                 Reading& reading) {
    const Features& features = reading.settled.features;
    const std::optional<Extents> shape = shape_for(input.shape, width_of(features));
    if (!shape) throw misfit(features, input);
    std::vector<Encoder> encoders;
    for (const Feature& feature : features) encoders.emplace_back(feature, table, input.dtype);

    Contents& contents = reading.contents;
    std::vector<float> cells;
    cells.reserve(survey.rows() * features.size());
    contents.lines.reserve(survey.rows());
    table.scan([&](const Table::Row& row) {
        for (Encoder& encode : encoders) cells.push_back(encode(row, survey));
        labels.add(row);
        contents.lines.push_back(row.line);
        if (std::ssize(contents.lines) == survey.rows() && reading.wants_labels())
            refuse_totals(table, row, survey, reading);
    });
    labels.finish();
    contents.lazy_hash = hash_of(cells);
    contents.lazy_bytes = (std::ssize(cells) + width_of(features)) * sizeof(float);
    contents.lazy[input.name] = std::make_shared<FeatureArray>(features, std::move(cells), *shape);
}

}  // namespace

void read_features(const Table& table, Reading& reading) {
    const ColumnSpec input = reading.lone_input("a table's features");
    if (!is_float(input.dtype)) {
        throw bad_input(
            "a table's features are floats, but '{}' is {}; save an .npz file, or add --tokenizer for text",
            input.name, input.dtype);
    }
    const DataOptions& options = reading.options;
    Features& features = reading.settled.features;
    // Under a new head, the record has features but no labels.
    const bool optional = reading.settled.label_columns.empty() && reading.use == DataUse::Training;
    const Table::Columns label_columns = choose_label_columns(table, reading);
    if (optional && (options.as_version_1 || !has_features(features, table, label_columns, options)))
        features.clear();
    features = as_trained(std::move(features), table, options);

    Survey::Columns surveyed = trained_columns(features, table, label_columns, options);
    surveyed.merge(labels_to_survey(label_columns, reading));
    const Table::Columns candidates =
        features.empty() ? candidate_columns(table, label_columns, options) : Table::Columns();
    for (const size_t column : candidates) surveyed[column] = std::nullopt;
    const Survey survey(table, surveyed, options.decimal_mark);
    if (features.empty()) {
        features = fit_to(input, describe(table, candidates, survey, options), reading);
        standardise(features, table, survey, reading);
    }
    for (Feature& feature : features) {
        if (feature.encoding == Number && reading.use == DataUse::Training)
            feature.decimal_mark = survey.decimal_mark(table.require(feature.column, "--feature-column"));
    }
    TableLabels labels(table, label_columns, survey, reading);
    encode_rows(table, survey, labels, input, reading);
}

}  // namespace ortrain
