#include "data/encoders/number_fields.h"

#include <cmath>
#include <limits>

#include "data/encoders/column_statistics.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// Where the columns do not show their own decimal mark, the others may.
ColumnStatistics statistics_of(const Records& records, const Records::Columns& columns,
                               const Reading& reading) {
    ColumnStatistics::Marks marks;
    for (const size_t column : columns) marks[column] = std::nullopt;
    ColumnStatistics own(records, marks, reading.options.decimal_mark);
    if (std::ranges::none_of(columns, [&](size_t column) { return own.is_ambiguous(column); })) return own;
    for (size_t column = 0; column < records.names().size(); ++column) marks[column] = std::nullopt;
    return {records, marks, reading.options.decimal_mark};
}

/// Of shape [examples, columns], with true and false as 1 and 0.
Tensor numbers_of(const Records& records, const Records::Columns& columns, DType dtype,
                  const Reading& reading) {
    const ColumnStatistics statistics = statistics_of(records, columns, reading);
    Tensor numbers(dtype, {statistics.rows() - reading.left_out.size(), std::ssize(columns)});
    int64_t filled = 0;
    records.scan([&](const Records::Row& row) {
        if (reading.left_out.contains(row.number)) return;
        for (const size_t column : columns) {
            const double value = statistics.number_or_truth(row, column);
            if (std::abs(value) > std::numeric_limits<float>::max()) {
                throw bad_input("line {}: {} is {}, which is too large for float32; rescale the column",
                                row.line, shown(records.names()[column]), shown(row.text(column)));
            }
            numbers.set_number(filled++, value);
        }
    });
    return numbers;
}

}  // namespace

void encode_numbers(const Records& records, size_t column, const std::string& name, Reading& reading) {
    const Tensor numbers = numbers_of(records, {column}, DType::F32, reading);
    reading.contents.arrays[name] = numbers.reshaped({numbers.size()});
}

Records::Columns extra_columns(const Records& flat, const Reading& reading) {
    Records::Columns columns;
    for (const FieldSpec& field : reading.needs.extra)
        std::ranges::copy(flat.find_all(field.name), std::back_inserter(columns));
    return columns;
}

void encode_extra_fields(const Records& flat, Reading& reading) {
    Contents& contents = reading.contents;
    if (contents.lines.empty()) return;  // packed documents are no example each
    for (const FieldSpec& field : reading.needs.extra) {
        const Records::Columns columns = flat.find_all(field.name);
        if (columns.empty() || contents.arrays.contains(field.name) || contents.lazy.contains(field.name))
            continue;
        // Ids and counts may be too large for a float32 to hold exactly.
        const Tensor numbers =
            numbers_of(flat, columns, field.dtype == DType::F32 ? DType::F32 : DType::F64, reading);
        contents.arrays[field.name] = columns.size() == 1 ? numbers.reshaped({numbers.size()}) : numbers;
    }
}

}  // namespace ortrain
