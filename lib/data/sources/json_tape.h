#pragma once

#include <deque>
#include <set>

#include "base/page_window.h"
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

    int64_t bytes() const;
};

/// Parses JSON Lines, or one array of objects, a stretch of records at a time.
class JsonParser {
public:
    explicit JsonParser(std::string_view json);

    bool is_done() const { return rest_.empty(); }

    /// Puts the next records in place of the tape's, whose names stay. A bad one is an Error with its line.
    void parse_more(JsonTape& tape);

private:
    void advance(size_t count);

    std::string_view rest_;
    std::string_view between_;  ///< what may lie between records
    PageWindow window_;
    int64_t line_ = 1;
};

}  // namespace ortrain
