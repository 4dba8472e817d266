#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/page_window.h"

namespace ortrain {

/// Reads CSV a record at a time, with any line ends, and without the spaces around fields. Records of empty
/// fields are left out. An Error names the line.
class CsvReader {
public:
    struct Dialect {
        char separator = ',';
        bool quotes = true;         ///< or a quote is a letter like any other
        bool keeps_spaces = false;  ///< around a field that has no quotes
    };

    CsvReader(std::string_view text, Dialect dialect) : rest_(text), window_(text), dialect_(dialect) {}

    /// Moves to the next record, if there is one.
    bool next();

    /// They last until the next record is read.
    std::span<const std::string_view> fields() const { return fields_; }

    /// On which the record starts, from 1.
    int64_t line() const { return line_; }

private:
    void read_record();
    std::string_view plain_field();
    std::string_view quoted_field();
    std::string_view unescaped(std::string_view field);
    bool skip(char letter);

    std::string_view rest_;
    PageWindow window_;
    Dialect dialect_;
    int64_t line_ = 0;
    int64_t next_line_ = 1;
    std::vector<std::string_view> fields_;
    std::deque<std::string> rewritten_;  ///< those fields that differ from their text
};

/// One record of a CSV file.
struct CsvRow {
    int64_t line = 0;  ///< on which it starts, from 1
    std::vector<std::string> fields;
};

/// All of a small file, with the comma, semicolon or tab that comes first as the separator.
std::vector<CsvRow> parse_csv(std::string_view text);

/// A line of RFC 4180's CSV, ending in a line feed.
std::string format_csv_row(const std::vector<std::string>& fields);

}  // namespace ortrain
