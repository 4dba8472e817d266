#pragma once

#include "data/reading.h"

namespace ortrain {

/// Rows of text under named columns. It is read anew for each pass, so it takes little more than its file.
class Table {
public:
    struct Row {
        int64_t line;
        std::span<const std::string_view> cells;  ///< one for each column; they last for the visit
    };
    using Visitor = std::function<void(const Row&)>;
    using Columns = std::vector<size_t>;

    virtual ~Table() = default;

    /// Visits every row. A bad one is an Error with its line, and so is a table with none.
    void scan(const Visitor& visit) const;

    /// Whether 1.500 may well be meant as 1500.
    virtual bool suggests_decimal_commas() const { return false; }

    /// Whether the format itself gives the column's numbers a decimal point, as JSON does.
    virtual bool fixes_decimal_point(size_t /*column*/) const { return false; }

    const std::vector<std::string>& names() const { return names_; }
    std::vector<std::string> names(const Columns& columns) const;

    /// The column of that name, in any letter case. Several are an Error.
    std::optional<size_t> find(std::string_view name) const;

    /// That of the first name that has one.
    std::optional<size_t> find_any(std::span<const std::string_view> names) const;

    /// None is an Error that lists the columns, and `flag` as the remedy.
    size_t require(std::string_view name, std::string_view flag) const;

    /// The same for several names, each of which may stand for a JSON array: x for x.0, x.1 and so on.
    Columns require_all(std::span<const std::string> names, std::string_view flag) const;

    /// Trimmed. An empty one is an Error.
    std::string_view word(const Row& row, size_t column) const;

protected:
    void add_column(std::string name);

private:
    virtual void visit_rows(const Visitor& visit) const = 0;

    std::vector<std::string> names_;
    std::multimap<std::string, size_t> by_folded_name_;
};

/// What a column with no name is called, before its number.
constexpr std::string_view unnamed_column = "unnamed ";

/// The names by which a header can be told from the titles above it.
struct ExpectedColumns {
    std::vector<std::string> chosen;  ///< by flags, or in training
    std::vector<std::string> usual;
};

/// CSV or TSV. The text must outlive it.
std::unique_ptr<Table> open_csv(std::string_view text, const ExpectedColumns& expected, Reading& reading);

/// Whether it starts as a JSON object does, or an array of them.
bool is_json_records(std::string_view text);

/// JSON Lines, or one array of objects. Nested values are columns with names such as messages.0.role.
std::unique_ptr<Table> open_json_records(std::string_view text, Reading& reading);

}  // namespace ortrain
