#include "data/encoders/label_sets.h"

#include <set>
#include <utility>

#include "data/encoders/classes.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

constexpr std::string_view first_item = ".0";

}  // namespace

bool are_label_sets(const Records& records, const Records::Columns& columns, const Reading& reading) {
    const DataNeeds& needs = reading.needs;
    if (!records.traits().is_typed || !records.names()[columns.front()].ends_with(first_item) ||
        needs.classes.value_or(0) < 2 || (needs.labels == Labels::Numbers && !needs.loss_is_open))
        return false;
    bool has_gaps = false;
    bool has_words = false;
    bool has_amounts = false;  // or a row of 0s and 1s, which repeats them
    records.scan([&](const Records::Row& row) {
        std::set<std::string_view> numbers;
        for (const size_t column : columns) {
            const Cell& item = row.cells[column];
            has_gaps |= item.kind == Cell::Kind::Empty;
            has_words |= item.kind == Cell::Kind::Text && !read_number(item.text).is_number();
            has_amounts |= item.kind == Cell::Kind::Number &&
                           (!read_whole_number(item.text) || !numbers.insert(item.text).second);
        }
    });
    if (has_amounts) return false;
    const bool is_one_for_each_output = std::ssize(columns) == needs.classes && !has_words && !has_gaps;
    // Lists that all have one item are plain classes, unless the model is known to take several.
    if (needs.labels == Labels::Binary) return !is_one_for_each_output;
    return has_gaps || (has_words && columns.size() > 1);
}

void encode_label_sets(const Records& records, const Records::Columns& columns, Reading& reading) {
    Dictionary names;
    std::vector<int64_t> first_lines;
    std::vector<std::pair<int64_t, int64_t>> marks;  // a row, and a position in `names`
    int64_t rows = 0;
    records.scan([&](const Records::Row& row) {
        for (const size_t column : columns) {
            if (row.cells[column].kind == Cell::Kind::Empty) continue;
            marks.emplace_back(rows, names.add(records.word(row, column)));
            first_lines.resize(names.size(), row.line);
        }
        ++rows;
    });

    // They are numbered as classes are, of which the model has one for each output.
    const Labels wanted = std::exchange(reading.needs.labels, Labels::Classes);
    const std::vector<int64_t> numbers = number_classes(
        names.words(), [&](size_t name) { return fmt::format("line {}", first_lines[name]); }, reading);
    reading.needs.labels = wanted;

    const int64_t classes = std::ssize(reading.settled.classes);
    Tensor& labels = reading.contents.arrays["labels"] = Tensor(DType::F32, {rows, classes});
    for (const auto& [row, name] : marks) labels.elements<float>()[row * classes + numbers[name]] = 1;

    // Other data may have longer lists.
    const std::string& first = records.names()[columns.front()];
    reading.settled.label_columns = {first.substr(0, first.size() - first_item.size())};
}

}  // namespace ortrain
