#pragma once

#include <arrow/type_fwd.h>

#include <deque>

#include "data/records.h"

namespace ortrain {

/// Makes cells of the values in Arrow's arrays. They last until clear(), and no longer than the arrays.
class CellMaker {
public:
    /// A type that has no such form is an Error, and so is a string that is not UTF-8.
    Cell cell_at(const arrow::Array& array, int64_t index);

    void clear();

private:
    Cell spelled(Cell::Kind kind, std::string text);
    Cell with_items(Cell::Kind kind, std::vector<Cell> items);

    template <class Type>
    Cell number_at(const arrow::Array& array, int64_t index);
    template <class List>
    Cell list_at(const arrow::Array& array, int64_t index);

    Cell struct_at(const arrow::StructArray& array, int64_t index);
    Cell map_at(const arrow::MapArray& array, int64_t index);

    std::deque<std::string> texts_;
    std::vector<std::vector<Cell>> items_;
};

}  // namespace ortrain
