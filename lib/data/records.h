#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ortrain {

/// One value of a record.
struct Cell {
    enum class Kind : uint8_t { Empty, Text, Number, Boolean, List, Record };

    Kind kind = Kind::Empty;
    std::string_view text;  ///< of a text, a number or a boolean, as it is spelled
    std::string_view name;  ///< of a Record's item
    const Cell* first_item = nullptr;
    size_t item_count = 0;

    bool has_items() const { return kind == Kind::List || kind == Kind::Record; }
    std::span<const Cell> items() const { return {first_item, item_count}; }

    /// A Record's item of that name, in any letter case. Empty where there is none.
    const Cell& operator[](std::string_view item) const;
};

/// Rows under named, typed columns, from any source. A list is one column, and a record within a row is a
/// column for each of its values, named like user.age. Each pass reads the source anew, so the source may
/// be larger than the memory. No pass may begin within another.
class Records {
public:
    using Kind = Cell::Kind;
    using Columns = std::vector<size_t>;

    struct Row {
        int64_t number;  ///< from 0
        int64_t line;
        std::span<const Cell> cells;  ///< one for each column; they last for the visit

        std::string_view text(size_t column) const { return cells[column].text; }
    };
    using Visitor = std::function<void(const Row&)>;

    /// What a source knows about its cells before any is read.
    struct Traits {
        bool is_typed = true;  ///< or every cell is Text, whatever it spells
        bool has_lists = false;
        bool suggests_decimal_commas = false;  ///< whether 1.500 may well be meant as 1500
    };

    virtual ~Records() = default;

    /// Visits every row. A bad one is an Error with its line, and so is a source with none.
    void scan(const Visitor& visit) const;

    const Traits& traits() const { return traits_; }
    const std::vector<std::string>& names() const { return names_; }
    std::vector<std::string> names(const Columns& columns) const;

    /// What most of a column's values are, or spell where the source has no types. The first call is a pass.
    Kind kind_of(size_t column) const { return kinds().at(column).first; }

    /// The same for the items of a column's lists.
    Kind item_kind_of(size_t column) const { return kinds().at(column).second; }

    /// The column of that name, in any letter case. Several are an Error.
    std::optional<size_t> find(std::string_view name) const;

    /// That of the first name that has one.
    std::optional<size_t> find_any(std::span<const std::string_view> names) const;

    /// The column of that name, or else those of a list that is spread out: x.0, x.1 and so on.
    Columns find_all(std::string_view name) const;

    /// None is an Error that lists the columns, and `flag` as the remedy.
    size_t require(std::string_view name, std::string_view flag) const;

    /// All that find_all() gives for each name, which must be one column at least.
    Columns require_all(std::span<const std::string> names, std::string_view flag) const;

    /// A cell's text, trimmed. An empty cell is an Error, and so is a list.
    std::string_view word(const Row& row, size_t column) const;

protected:
    using Sink = std::function<void(int64_t line, std::span<const Cell> cells)>;

    explicit Records(Traits traits) : traits_(traits) {}

    void add_column(std::string name);

private:
    /// A source is its columns and this.
    virtual void read_rows(const Sink& sink) const = 0;

    const std::vector<std::pair<Kind, Kind>>& kinds() const;

    Traits traits_;
    std::vector<std::string> names_;
    std::multimap<std::string, size_t> by_folded_name_;
    mutable std::vector<std::pair<Kind, Kind>> kinds_;  ///< by column: of its cells, and of their items
};

/// More columns are the keys of a map, or the items of a very long list.
constexpr int64_t most_columns = 1 << 16;

}  // namespace ortrain
