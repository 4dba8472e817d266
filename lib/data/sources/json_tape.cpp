#include "data/sources/json_tape.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "data/python_json.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;
using Kind = Cell::Kind;

/// The length of the object that `text` starts with, by its brackets alone. All of it, if they never close.
size_t object_size(std::string_view text) {
    int64_t depth = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '\\') ++at;
        if (letter == '"') quoted = !quoted;
        if (quoted) continue;
        if (letter == '{') ++depth;
        if (letter == '}' && --depth == 0) return at + 1;
    }
    return text.size();
}

/// Writes what the parser meets onto a tape. Outside any list, an object only lends its name to its values.
class Recorder : public nlohmann::json_sax<Json> {
public:
    explicit Recorder(JsonTape& tape) : tape_(tape) {}

    bool null() override { return add(Kind::Empty); }
    bool boolean(bool value) override { return add(Kind::Boolean, value ? "true" : "false"); }
    bool number_integer(int64_t value) override { return add(Kind::Number, std::to_string(value)); }
    bool number_unsigned(uint64_t value) override { return add(Kind::Number, std::to_string(value)); }
    bool number_float(double, const std::string& text) override { return add(Kind::Number, text); }
    bool string(std::string& value) override { return add(Kind::Text, value); }
    bool binary(Json::binary_t&) override { bug("text has no binary values"); }

    bool start_object(size_t) override { return open(Kind::Record); }
    bool start_array(size_t) override { return open(Kind::List); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool key(std::string& name) override {
        step_to(name);
        if (container() != nullptr) key_ = number_in(tape_.keys, name);
        return true;
    }

    bool parse_error(size_t, const std::string&, const Json::exception& failure) override {
        // The parser's own position counts from the record, and what it last read may be very long.
        std::string_view reason = failure.what();
        if (const size_t dash = reason.find(" - "); dash != std::string_view::npos)
            reason.remove_prefix(dash + 3);
        reason = reason.substr(0, std::min<size_t>(reason.find(';'), 100));
        if (reason == "invalid literal")
            reason = "it has a bare word, such as Infinity or True, or single quotes";
        throw bad_input("the record is not JSON ({}); mend it, or drop it", reason);
    }

private:
    struct Level {
        size_t prefix;               ///< the length of its own path
        JsonTape::Value* container;  ///< null outside any list
    };

    static uint32_t number_in(Dictionary& names, std::string_view name) {
        const int64_t number = names.add(name);
        if (number >= most_columns)
            throw bad_input("the records have over {} different fields; drop those that are not needed",
                            most_columns);
        return number;
    }

    static void count(uint32_t& counter) {
        if (++counter == 0) throw bad_input("the record has too many values; split it");
    }

    JsonTape::Value* container() const { return levels_.empty() ? nullptr : levels_.back().container; }

    void step_to(std::string_view name) {
        path_.resize(levels_.back().prefix);
        path_.append(levels_.size() > 1 ? "." : "").append(name);
        if (path_.size() > 1000)
            throw bad_input("the name {} is too long or too deeply nested; shorten it", shown(path_));
    }

    bool open(Kind kind) {
        if (levels_.empty()) path_.clear();
        JsonTape::Value* const outer = container();
        const bool is_value = kind == Kind::List || outer != nullptr;
        if (is_value) add(kind);
        if (is_value && outer == nullptr) tape_.list_columns.insert(tape_.values.back().name);
        if (outer != nullptr && outer->kind == Kind::List) step_to(std::to_string(outer->size - 1));
        levels_.push_back({path_.size(), is_value ? &tape_.values.back() : nullptr});
        return true;
    }

    bool close() {
        levels_.pop_back();
        return true;
    }

    bool add(Kind kind, std::string_view text = {}) {
        if (!std::in_range<uint32_t>(text.size()))
            throw bad_input("{} is over 4 GiB; split it", shown(path_));
        JsonTape::Value* const outer = container();
        JsonTape::Record& record = tape_.records.back();
        count(outer != nullptr ? record.items : record.cells);
        if (outer != nullptr) ++outer->size;
        tape_.values.push_back({kind, outer != nullptr ? key_ : number_in(tape_.columns, path_),
                                static_cast<uint32_t>(text.size())});
        tape_.text += text;
        return true;
    }

    JsonTape& tape_;
    std::string path_;
    uint32_t key_ = 0;
    std::vector<Level> levels_;
};

}  // namespace

int64_t JsonTape::bytes() const {
    return std::ssize(text) + (std::ssize(values) + 2 * std::ssize(records)) * 9;
}

JsonParser::JsonParser(std::string_view json) : rest_(json), between_(" \t\r\n,"), window_(json) {
    if (trimmed(json).starts_with('[')) {
        if (!trimmed(json).ends_with(']')) throw bad_input("its array is never closed; copy the file again");
        between_ = " \t\r\n,[]";
    }
    advance(0);
}

/// And past what follows, up to the next record.
void JsonParser::advance(size_t count) {
    constexpr std::string_view mark = "\uFEFF";  // of each file that was joined to the first
    const auto past_gap = [&](size_t at) {
        return std::min(rest_.find_first_not_of(between_, at), rest_.size());
    };
    count = past_gap(count);
    while (rest_.substr(count).starts_with(mark)) count = past_gap(count + mark.size());
    line_ += std::ranges::count(rest_.substr(0, count), '\n');
    rest_.remove_prefix(count);
    window_.move_to(rest_);
}

void JsonParser::parse_more(JsonTape& tape) {
    constexpr int64_t stretch_bytes = 16 << 20;
    tape.records.clear();
    tape.values.clear();
    tape.text.clear();
    // Room for a last record too, so that the text is seldom copied.
    tape.text.reserve(std::min<size_t>(rest_.size(), 2 * stretch_bytes));
    Recorder recorder(tape);
    while (!is_done() && tape.bytes() < stretch_bytes) {
        if (!rest_.starts_with('{'))
            throw bad_input(
                "line {}: it is not a JSON object; write each example as {{\"name\": value, ...}}", line_);
        const std::string_view record = rest_.substr(0, object_size(rest_));
        tape.records.push_back({line_});
        try {
            const bool may_have_nan = record.find("NaN") != std::string_view::npos;
            const std::string mended = may_have_nan ? with_null_for({"NaN"}, record) : "";
            Json::sax_parse(may_have_nan ? std::string_view(mended) : record, &recorder);
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", line_));
        }
        advance(record.size());
    }
}

}  // namespace ortrain
