#pragma once

#include "data/records.h"
#include "data/words.h"

namespace ortrain {

/// Records with their lists spread out, for encoders that take one value from a column. The items of x become
/// the columns x.0, x.1 and so on, and the values of records among them x.0.name. The source must outlive it.
class FlatRecords : public Records {
public:
    explicit FlatRecords(const Records& source);

private:
    /// One place within the source's rows.
    struct Place {
        bool has_value = false;  ///< in some row
        bool has_items = false;
        std::optional<size_t> column;
        std::vector<Place> by_position;
        std::vector<Place> by_name;
        Dictionary names;
    };

    void discover(const Cell& cell, Place& place, int64_t line);
    void add_columns(Place& place, const std::string& name);
    void read_rows(const Sink& sink) const override;

    /// Calls `visit(column, cell)` for each value within a cell.
    template <class Visit>
    static void spread(const Cell& cell, const Place& place, const Visit& visit);

    const Records& source_;
    std::vector<Place> places_;  ///< by column of the source; none if it has no lists
    int64_t place_count_ = 0;
};

}  // namespace ortrain
