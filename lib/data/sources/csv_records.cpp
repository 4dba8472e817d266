#include "data/sources/csv_records.h"

#include "base/glob.h"
#include "data/words.h"

namespace ortrain {
namespace {

class CsvRecords : public Records {
public:
    CsvRecords(std::string_view text, const CsvLayout& layout, Reading& reading)
        : Records({.is_typed = false, .suggests_decimal_commas = layout.dialect.separator != ','}),
          text_(text),
          dialect_(layout.dialect),
          first_(layout.first),
          least_width_(layout.least_width),
          has_header_(layout.has_header) {
        for (size_t column = 0; column < first_.fields.size(); ++column) {
            const std::string_view name = trimmed(first_.fields[column]);
            add_column(!has_header_   ? std::to_string(column + 1)
                       : name.empty() ? fmt::format("unnamed {}", column + 1)
                                      : std::string(name));
        }
        // A completion may begin with a space. Where a space follows each separator, the header has one too.
        dialect_.keeps_spaces = reading.needs.labels == DataNeeds::Labels::NextTokens &&
                                !reading.options.as_version_1 && !is_padded();
        if (reading.use == DataUse::Training) reading.settled.numbered_columns = !has_header_;
        if (CsvReader top(text, dialect_); top.next() && top.line() < first_.line)
            reading.note("the table starts on line {}, and what is above that is skipped", first_.line);
        if (!has_header_)
            reading.note("there is no header, so the columns are named 1 to {}", names().size());
        if (!dialect_.quotes)
            reading.note("its quotes do not enclose whole fields, so they are read as text");
    }

private:
    bool is_padded() const {
        CsvReader reader(text_, {dialect_.separator, dialect_.quotes, true});
        while (reader.next() && reader.line() < first_.line) continue;
        return !std::ranges::equal(reader.fields(), first_.fields);
    }

    /// As in files that were joined. Each may have had its own letter case, and a byte order mark, behind
    /// which quotes are not seen as such.
    bool repeats_header(std::span<const std::string_view> fields) const {
        const auto is_name = [&](std::string_view field, std::string_view name) {
            const bool is_marked = field.starts_with("\uFEFF\"") && field.ends_with('"');
            field = trimmed(field);
            if (is_marked) field = field.substr(1, field.size() - 2);
            if (fields.size() == 1) return field == trimmed(name);
            return equal_ignoring_case(field, trimmed(name));
        };
        return has_header_ && std::ranges::equal(fields, first_.fields, is_name);
    }

    void read_rows(const Sink& sink) const override {
        std::vector<Cell> cells(names().size());
        for (CsvReader reader(text_, dialect_); reader.next();) {
            const std::span<const std::string_view> fields = reader.fields();
            if (reader.line() < first_.line || repeats_header(fields)) continue;
            const size_t kept = std::min(fields.size(), cells.size());
            if (kept < least_width_ || !std::ranges::all_of(fields.subspan(kept), &std::string_view::empty)) {
                throw bad_input(
                    "line {}: it has {} field{}, but line {} has {}; give one for each column, and quote any "
                    "that holds {:?}",
                    reader.line(), fields.size(), fields.size() == 1 ? "" : "s", first_.line, cells.size(),
                    dialect_.separator);
            }
            for (size_t column = 0; column < cells.size(); ++column) {
                Cell& cell = cells[column];
                cell.text = column < kept ? fields[column] : std::string_view();
                cell.kind = cell.text.empty() ? Kind::Empty : Kind::Text;
            }
            sink(reader.line(), cells);
        }
    }

    std::string_view text_;
    CsvReader::Dialect dialect_;
    CsvRow first_;
    size_t least_width_;
    bool has_header_;
};

}  // namespace

std::unique_ptr<Records> open_csv(std::string_view text, const ExpectedColumns& expected, Reading& reading) {
    return std::make_unique<CsvRecords>(text, CsvLayout::of(text, expected), reading);
}

}  // namespace ortrain
