#pragma once

#include <deque>
#include <set>

#include "data/records.h"
#include "data/words.h"

namespace ortrain {

/// The values of JSON records, one after another, each list or record before its items. Absent ones take no
/// room.
struct JsonTape {
    struct Value {
        Cell::Kind kind : 8;
        uint32_t name : 24;  ///< its column, or within a list its entry in `keys`
        uint32_t size;       ///< of its text, or the count of its items
    };

    struct Record {
        int64_t line;
        uint32_t cells = 0;  ///< the values that have a column
        uint32_t items = 0;  ///< those within them
    };

    Dictionary columns;
    Dictionary keys;
    std::set<size_t> list_columns;
    std::deque<Record> records;
    std::deque<Value> values;
    std::string text;

    /// Of JSON Lines, or one array of objects. A bad record is an Error with its line.
    static JsonTape parse(std::string_view json);
};

}  // namespace ortrain
