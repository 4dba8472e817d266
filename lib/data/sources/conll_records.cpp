#include "data/sources/conll_records.h"

#include <algorithm>

#include "base/error.h"
#include "base/page_window.h"
#include "base/wording.h"
#include "data/sources/text_lines.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// A text's lines, without the spaces and tabs round them.
class Lines {
public:
    explicit Lines(std::string_view text) : rest_(text), window_(text), end_(line_end_of(text)) {}

    bool next() {
        if (rest_.empty()) return false;
        window_.move_to(rest_);
        line = rest_.substr(0, rest_.find(end_));
        rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
        line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
        line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
        ++number;
        return true;
    }

    bool ends_sentence() const { return line.empty() || line.starts_with("-DOCSTART-"); }

    std::string_view line;
    int64_t number = 0;

private:
    std::string_view rest_;
    PageWindow window_;
    char end_;
};

/// The first lines that are surely of words.
std::vector<std::string_view> first_words(std::string_view text) {
    constexpr size_t count = 200;
    std::vector<std::string_view> found;
    for (Lines lines(text); found.size() < count && lines.next();) {
        if (!lines.ends_sentence() && !lines.line.starts_with('#')) found.push_back(lines.line);
    }
    return found;
}

/// Whether each starts with its place in its sentence.
bool are_numbered(std::span<const std::string_view> lines) {
    const auto has_number = [](std::string_view line) { return line.front() >= '0' && line.front() <= '9'; };
    return lines.size() > 1 && lines.front().starts_with('1') && std::ranges::all_of(lines, has_number);
}

}  // namespace

ConllRecords::ConllRecords(std::string_view text) : Records({.has_lists = true}), text_(text) {
    constexpr size_t most_fields = 64;
    const std::vector<std::string_view> lines = first_words(text);
    if (lines.empty()) throw bad_input("it has no words; write one on each line, with its tag after it");
    has_tabs_ = lines.front().find('\t') != std::string_view::npos;
    Fields fields;
    split(lines.front(), fields);
    width_ = fields.size();
    if (width_ > most_fields)
        throw bad_input("its first line has {} fields; write one word on each line, with its tag after it",
                        width_);

    const auto add = [&](std::string name, size_t field) {
        add_column(std::move(name));
        field_of_column_.push_back(field);
    };
    for (size_t field = 0; field < width_; ++field) add(std::to_string(field + 1), field);
    is_numbered_ = width_ > 1 && are_numbered(lines);
    is_conllu_ = is_numbered_ && width_ == 10;
    add("tokens", is_numbered_ ? 1 : 0);
    // CoNLL-U's are the parts of speech. Other numbered layouts agree on no place for them.
    if (is_conllu_) add("tags", 3);
    if (is_numbered_ ? width_ == 3 : width_ > 1) add("tags", width_ - 1);
}

bool ConllRecords::fits(std::string_view text) {
    const std::vector<std::string_view> lines = first_words(text);
    if (lines.empty()) return false;
    const char separator = lines.front().find('\t') == std::string_view::npos ? ' ' : '\t';
    const auto gaps = [&](std::string_view line) { return std::ranges::count(line, separator); };
    const auto is_other = [&](std::string_view line) { return gaps(line) != gaps(lines.front()); };
    if (std::ranges::any_of(lines, is_other)) return false;
    if (separator == '\t') return true;
    // Sentences may happen to be as long as each other, but then none follows another in a paragraph.
    bool has_run = false;
    bool has_break = false;
    int64_t run = 0;
    for (Lines all(text); !(has_run && has_break) && all.next();) {
        has_break |= all.ends_sentence() && run > 0;
        run = all.ends_sentence() ? 0 : run + 1;
        has_run |= run > 1;
    }
    return has_run && (has_break || gaps(lines.front()) == 0);
}

void ConllRecords::split(std::string_view line, Fields& fields) const {
    const char* separators = has_tabs_ ? "\t" : " \t";
    fields.clear();
    while (!line.empty()) {
        const std::string_view field = line.substr(0, line.find_first_of(separators));
        if (has_tabs_ || !field.empty()) fields.push_back(field);
        line.remove_prefix(std::min(field.size() + 1, line.size()));
    }
}

/// Before a sentence, whose first word may be # too.
bool ConllRecords::is_comment(std::string_view line, const Fields& fields) const {
    if (is_numbered_) return line.starts_with('#');
    return line.starts_with("# ") &&
           (has_tabs_ || fields.size() != width_ || line.find('=') != std::string_view::npos);
}

void ConllRecords::read_rows(const Sink& sink) const {
    std::vector<std::vector<Cell>> by_field(width_);
    int64_t first_line = 0;
    const auto end_sentence = [&] {
        if (by_field.front().empty()) return;
        std::vector<Cell> cells;
        for (const size_t field : field_of_column_)
            cells.push_back({.kind = Kind::List,
                             .first_item = by_field[field].data(),
                             .item_count = by_field[field].size()});
        sink(first_line, cells);
        for (std::vector<Cell>& items : by_field) items.clear();
    };
    Fields fields;
    for (Lines lines(text_); lines.next();) {
        if (lines.ends_sentence()) {
            end_sentence();
            continue;
        }
        split(lines.line, fields);
        if (by_field.front().empty()) {
            if (is_comment(lines.line, fields)) continue;
            first_line = lines.number;
        }
        if (fields.size() != width_) {
            throw bad_input(
                "line {}: {} has {}, but the first word has {}; give each word the same, with {} between",
                lines.number, shown(lines.line), counted(std::ssize(fields), "field"), width_,
                has_tabs_ ? "tabs" : "spaces");
        }
        // 1-2 stands for two words that follow, and 1.1 for one that is only implied.
        if (is_conllu_ && fields.front().find_first_of("-.") != std::string_view::npos) continue;
        for (size_t i = 0; i < width_; ++i) by_field[i].push_back({Kind::Text, fields[i]});
    }
    end_sentence();
}

}  // namespace ortrain
