#include "data/encoders/feature_array.h"

#include <cmath>

#include "data/encoders/feature_cells.h"
#include "data/encoders/feature_choice.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

/// A row with nothing to go by is a footer or a fault, and no example.
void refuse_empty_row(const Records& records, const Records::Row& row, const Feature& first,
                      const ColumnStatistics& statistics) {
    const size_t column = records.require(first.column, "--feature-column");
    if (first.encoding == Number) statistics.number(row, column);
    throw bad_input("line {}: {} has no value, nor has any other feature; fill one in, or drop the row",
                    row.line, shown(first.column));
}

/// Whether the cell is the sum or the mean of the others in its column, as a spreadsheet rounds them.
bool sums_up(const Records::Row& row, size_t column, const ColumnStatistics& statistics) {
    const double value = statistics.number(row, column);
    const ColumnStatistics::Spread spread = statistics.spread(column);
    const double others = spread.mean * static_cast<double>(statistics.numbers(column)) - value;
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
        const size_t column = records.require(feature.column, "--feature-column");
        if (feature.encoding == Number && !is_missing(last.text(column)))
            votes += sums_up(last, column, statistics) ? 1 : -1;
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
    for (const Feature& feature : features)
        encoders.emplace_back(feature, records, statistics, reading.options);

    Contents& contents = reading.contents;
    std::vector<float> cells;
    cells.reserve(statistics.rows() * features.size());
    contents.lines.reserve(statistics.rows());
    std::vector<std::optional<double>> values(features.size());
    records.scan([&](const Records::Row& row) {
        for (size_t at = 0; at < values.size(); ++at) values[at] = encoders[at].read(row);
        if (std::ranges::all_of(values, [](auto value) { return !value; }))
            refuse_empty_row(records, row, features.front(), statistics);
        for (size_t at = 0; at < values.size(); ++at)
            cells.push_back(encoders[at].encode(values[at], row.line, input.dtype));
        add_flags(features, values, cells);
        labels.add(row);
        contents.lines.push_back(row.line);
        if (std::ssize(contents.lines) == statistics.rows() &&
            (reading.wants_labels() || reading.use == DataUse::Training))
            refuse_totals(records, row, statistics, reading);
    });
    labels.finish();
    report_gaps(encoders, "numbers and dates with their mean in training, and categories with none", reading);
    contents.lazy_hash = hash_of(cells);
    contents.lazy_bytes += (std::ssize(cells) + width_of(features)) * sizeof(float);
    contents.lazy[input.name] = feature_array(features, std::move(cells), *shape);
}

}  // namespace ortrain
