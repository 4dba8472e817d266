#include "data/records.h"

#include "data/flat_records.h"
#include "data/sources/csv_records.h"
#include "data/sources/json_records.h"
#include "data/sources/text_lines.h"
#include "data/test_reading.h"

namespace ortrain {
namespace {

using testing::check_error;
using enum Cell::Kind;

std::unique_ptr<Records> opened(std::string_view text) {
    const DataOptions options;
    Reading reading{DataUse::HeldOut, options};
    return is_json_records(text) ? open_json_records(text, reading) : open_csv(text, {}, reading);
}

std::string written(const Cell& cell) {
    Names items;
    for (const Cell& item : cell.items()) items.push_back(written(item));
    const std::string value =
        cell.has_items() ? fmt::format("[{}]", fmt::join(items, " ")) : std::string(cell.text);
    return cell.name.empty() ? value : fmt::format("{}={}", cell.name, value);
}

/// "line: cell|cell", for each row.
Names rows_of(const Records& records) {
    Names rows;
    records.scan([&](const Records::Row& row) {
        Names cells;
        for (Cell cell : row.cells) {
            cell.name = {};
            cells.push_back(written(cell));
        }
        rows.push_back(fmt::format("{}: {}", row.line, fmt::join(cells, "|")));
    });
    return rows;
}

std::vector<Cell::Kind> kinds_of(const Records& records) {
    std::vector<Cell::Kind> kinds;
    for (size_t column = 0; column < records.names().size(); ++column)
        kinds.push_back(records.kind_of(column));
    return kinds;
}

constexpr std::string_view nested =
    R"({"tokens": ["New", "York"], "user": {"age": 7, "vip": true}, "id": "12"}

{"id": "13", "tokens": [], "turns": [{"role": "user", "spans": [[0, 2.5]]}, {"role": "bot"}], "gone": null})";

TEST_CASE("a list is one column, and a record within a row is a column for each of its values") {
    const auto records = opened(nested);
    CHECK(records->names() == Names{"tokens", "user.age", "user.vip", "id", "turns", "gone"});
    CHECK(kinds_of(*records) == std::vector{List, Number, Boolean, Text, List, Empty});
    CHECK(records->item_kind_of(0) == Text);
    CHECK(records->item_kind_of(4) == Record);
    CHECK(rows_of(*records) ==
          Names{"1: [New York]|7|true|12||", "3: []|||13|[[role=user spans=[[0 2.5]]] [role=bot]]|"});
    check_error([&] { records->scan([&](const Records::Row& row) { records->word(row, 0); }); },
                {"line 1", "'tokens' is a list"});
}

TEST_CASE("lists spread into a column for each item") {
    const auto records = opened(nested);
    const FlatRecords flat(*records);
    CHECK(flat.names() == Names{"tokens.0", "tokens.1", "user.age", "user.vip", "id", "turns.0.role",
                                "turns.0.spans.0.0", "turns.0.spans.0.1", "turns.1.role", "gone"});
    CHECK(rows_of(flat) == Names{"1: New|York|7|true|12|||||", "3: ||||13|user|0|2.5|bot|"});
    CHECK(flat.find_all("Tokens") == Records::Columns{0, 1});
}

TEST_CASE("the columns of a CSV file are of the kind that most of their cells spell") {
    const auto records = opened("name;price;sold;note\nAda;1,5;TRUE;\n7;NA;false;\nBo;x;true;\nCy;2;true;\n");
    CHECK(kinds_of(*records) == std::vector{Text, Number, Boolean, Empty});
}

TEST_CASE("plain text has a row for each line that is not blank") {
    for (const std::string_view text :
         {"one, two\n\n three \n", "one, two\r\n\r\nthree", "one, two\r\rthree\r"})
        CHECK(rows_of(TextLines(text)) == Names{"1: one, two", "3: three"});
}

TEST_CASE("records that nest or spread without end are refused") {
    check_error([] { opened("{\"x\": " + std::string(100'000, '[')); }, {"line 1", "too deeply nested"});
    const std::string wide = fmt::format("{{\"x\": {}}}", std::vector<int>(70'000));
    const auto records = opened(wide);
    check_error([&] { return FlatRecords(*records); }, {"line 1", "over 65536"});
}

}  // namespace
}  // namespace ortrain
