#include "data/encoders/feature_array.h"

#include <cmath>

#include "data/encoders/feature_choice.h"
#include "formats/elements.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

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

/// Turns one column's cells into the numbers that a FeatureArray keeps.
class CellEncoder {
public:
    CellEncoder(const Feature& feature, const Records& records, DType dtype)
        : feature_(feature),
          records_(records),
          column_(records.require(feature.column, "--feature-column")),
          categories_(feature.categories),
          largest_(std::min(value_range(dtype).limit, value_range(DType::F32).limit)) {}

    float operator()(const Records::Row& row, const ColumnStatistics& statistics) {
        if (feature_.encoding == Number) {
            const double value = (statistics.number(row, column_) - feature_.mean) / feature_.deviation;
            if (std::abs(value) < largest_) return static_cast<float>(value);
            throw bad_input("line {}: {} is {}, which is too large for the model's input; rescale the column",
                            row.line, shown(feature_.column), shown(row.text(column_)));
        }
        const int64_t spelling = spellings_.add(records_.word(row, column_));
        if (spelling == std::ssize(category_of_)) category_of_.push_back(find_category(row));
        return static_cast<float>(category_of_[spelling]);
    }

private:
    int64_t find_category(const Records::Row& row) const {
        const std::string_view word = records_.word(row, column_);
        if (const std::optional<int64_t> category = categories_.find_alike(word)) return *category;
        throw bad_input("line {}: {} is {}, but in training it was one of {}; change it, or drop the row",
                        row.line, shown(feature_.column), shown(word), listed(feature_.categories));
    }

    const Feature& feature_;
    const Records& records_;
    size_t column_;
    Dictionary categories_;
    Dictionary spellings_;              ///< that have been met
    std::vector<int64_t> category_of_;  ///< by spelling
    double largest_;
};

/// Whether the cell is the sum or the mean of the others in its column, as a spreadsheet rounds them.
bool sums_up(const Records::Row& row, size_t column, const ColumnStatistics& statistics) {
    const double value = statistics.number(row, column);
    const ColumnStatistics::Spread spread = statistics.spread(column);
    const double others = spread.mean * static_cast<double>(statistics.rows()) - value;
    return std::min(std::abs(value - others), std::abs(value - spread.mean)) <=
           0.01 * std::abs(value) + 0.05 * spread.deviation;
}

/// A row of totals would be learnt as one more example.
void refuse_totals(const Records& records, const Records::Row& last, const ColumnStatistics& statistics,
                   const Reading& reading) {
    static const Names words{"total", "totals", "grand_total", "sum", "average", "mean"};
    const auto word = std::ranges::find_if(
        last.cells, [](const Cell& cell) { return std::ranges::count(words, folded(cell.text)) > 0; });
    if (word == last.cells.end() || statistics.rows() < 3) return;
    int64_t votes = 0;
    for (const Feature& feature : reading.settled.features) {
        if (feature.encoding == Number)
            votes += sums_up(last, records.require(feature.column, "--feature-column"), statistics) ? 1 : -1;
    }
    if (votes > 0)
        throw bad_input("line {}: it says {}, and only sums up the other rows; drop it", last.line,
                        shown(word->text));
}

}  // namespace

void add_feature_array(const Records& records, const ColumnStatistics& statistics, TableLabels& labels,
                       const FieldSpec& input, Reading& reading) {
    const Features& features = reading.settled.features;
    const std::optional<Extents> shape = shape_for(input.shape, width_of(features));
    if (!shape) throw misfit(features, input);
    std::vector<CellEncoder> encoders;
    for (const Feature& feature : features) encoders.emplace_back(feature, records, input.dtype);

    Contents& contents = reading.contents;
    std::vector<float> cells;
    cells.reserve(statistics.rows() * features.size());
    contents.lines.reserve(statistics.rows());
    records.scan([&](const Records::Row& row) {
        for (CellEncoder& encode : encoders) cells.push_back(encode(row, statistics));
        labels.add(row);
        contents.lines.push_back(row.line);
        if (std::ssize(contents.lines) == statistics.rows() &&
            (reading.wants_labels() || reading.use == DataUse::Training))
            refuse_totals(records, row, statistics, reading);
    });
    labels.finish();
    contents.lazy_hash = hash_of(cells);
    contents.lazy_bytes = (std::ssize(cells) + width_of(features)) * sizeof(float);
    contents.lazy[input.name] = std::make_shared<FeatureArray>(features, std::move(cells), *shape);
}

}  // namespace ortrain
