#include "data/flat_records.h"

#include "base/error.h"

namespace ortrain {
namespace {

Records::Traits without_lists(Records::Traits traits) {
    traits.has_lists = false;
    return traits;
}

}  // namespace

FlatRecords::FlatRecords(const Records& source) : Records(without_lists(source.traits())), source_(source) {
    if (!source.traits().has_lists) {
        for (const std::string& name : source.names()) add_column(name);
        return;
    }
    places_.resize(source.names().size());
    source.scan([&](const Row& row) {
        for (size_t column = 0; column < places_.size(); ++column)
            discover(row.cells[column], places_[column], row.line);
    });
    for (size_t column = 0; column < places_.size(); ++column)
        add_columns(places_[column], source.names()[column]);
}

void FlatRecords::discover(const Cell& cell, Place& place, int64_t line) {
    if (cell.kind != Kind::Empty) (cell.has_items() ? place.has_items : place.has_value) = true;
    const bool is_list = cell.kind == Kind::List;
    std::vector<Place>& inner = is_list ? place.by_position : place.by_name;
    for (size_t at = 0; at < cell.item_count; ++at) {
        const Cell& item = cell.items()[at];
        const size_t slot = is_list ? at : place.names.add(item.name);
        if (slot == inner.size()) {
            if (++place_count_ > most_columns)
                throw bad_input(
                    "line {}: the records have over {} different fields; drop those that are not needed",
                    line, most_columns);
            inner.emplace_back();
        }
        discover(item, inner[slot], line);
    }
}

void FlatRecords::add_columns(Place& place, const std::string& name) {
    if (place.has_value || !place.has_items) {
        place.column = names().size();
        add_column(name);
    }
    for (size_t at = 0; at < place.by_position.size(); ++at)
        add_columns(place.by_position[at], fmt::format("{}.{}", name, at));
    for (size_t at = 0; at < place.by_name.size(); ++at)
        add_columns(place.by_name[at], fmt::format("{}.{}", name, place.names.words()[at]));
}

template <class Visit>
void FlatRecords::spread(const Cell& cell, const Place& place, const Visit& visit) {
    if (cell.kind == Kind::List) {
        for (size_t at = 0; at < cell.item_count; ++at)
            spread(cell.items()[at], place.by_position[at], visit);
    } else if (cell.kind == Kind::Record) {
        for (const Cell& item : cell.items())
            spread(item, place.by_name[*place.names.find(item.name)], visit);
    } else if (cell.kind != Kind::Empty) {
        visit(*place.column, cell);
    }
}

void FlatRecords::read_rows(const Sink& sink) const {
    if (places_.empty()) return source_.scan([&](const Row& row) { sink(row.line, row.cells); });
    std::vector<Cell> cells(names().size());
    Columns filled;  // since a short row is not to cost as much as the longest
    source_.scan([&](const Row& row) {
        for (size_t column = 0; column < places_.size(); ++column) {
            spread(row.cells[column], places_[column], [&](size_t flat, const Cell& cell) {
                cells[flat] = cell;
                filled.push_back(flat);
            });
        }
        sink(row.line, cells);
        for (const size_t column : filled) cells[column] = {};
        filled.clear();
    });
}

}  // namespace ortrain
