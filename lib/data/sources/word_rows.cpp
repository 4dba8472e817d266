#include "data/sources/word_rows.h"

#include "base/error.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr std::array<std::string_view, 5> sentence_column_names{"sentence_id", "sent_id", "sentence_#",
                                                                "sentence_idx", "sentence"};

class SentenceRecords : public Records {
public:
    SentenceRecords(const Records& source, std::optional<size_t> sentence_column)
        : Records({.has_lists = true}), source_(source), sentence_column_(sentence_column) {
        for (const std::string& name : source.names()) add_column(name);
    }

private:
    void read_rows(const Sink& sink) const override {
        std::vector<std::vector<std::string>> by_column(names().size());
        int64_t first_line = 0;
        int64_t last_line = 0;
        std::string sentence;
        source_.scan([&](const Row& row) {
            // Some tables name a sentence only at its first word.
            const std::string_view own = sentence_column_ ? trimmed(row.text(*sentence_column_)) : "";
            const bool is_new = sentence_column_ ? !own.empty() && own != sentence : row.line > last_line + 1;
            if (is_new || row.number == 0) {
                hand_over(by_column, first_line, sink);
                first_line = row.line;
                sentence = own;
            }
            last_line = row.line;
            for (size_t column = 0; column < by_column.size(); ++column)
                by_column[column].emplace_back(row.text(column));
        });
        hand_over(by_column, first_line, sink);
    }

    /// And empties the lists.
    static void hand_over(std::span<std::vector<std::string>> by_column, int64_t line, const Sink& sink) {
        const size_t words = by_column.front().size();
        if (words == 0) return;
        std::vector<Cell> items;
        for (const std::vector<std::string>& texts : by_column) {
            for (const std::string& text : texts) items.push_back({Kind::Text, text});
        }
        std::vector<Cell> cells;
        for (size_t first = 0; first < items.size(); first += words)
            cells.push_back({.kind = Kind::List, .first_item = &items[first], .item_count = words});
        sink(line, cells);
        for (std::vector<std::string>& texts : by_column) texts.clear();
    }

    const Records& source_;
    std::optional<size_t> sentence_column_;
};

}  // namespace

std::unique_ptr<Records> join_word_rows(const Records& source, size_t words, bool are_tagged) {
    if (source.traits().has_lists) return nullptr;
    int64_t rows = 0;
    int64_t others = 0;  // with no word, or several
    int64_t gaps = 0;
    int64_t last_line = 0;
    source.scan([&](const Records::Row& row) {
        const std::string_view cell = trimmed(row.text(words));
        others += cell.empty() || cell.find(' ') != std::string_view::npos ? 1 : 0;
        gaps += rows++ > 0 && row.line > last_line + 1 ? 1 : 0;
        last_line = row.line;
    });
    // A corpus may have a few words such as "10 000".
    if (rows == 1 || 100 * others > rows) return nullptr;
    std::optional<size_t> column = source.find_any(sentence_column_names);
    if (column == words) column.reset();
    if (column || (gaps > 0 && gaps < rows - 1)) return std::make_unique<SentenceRecords>(source, column);
    if (!are_tagged) return nullptr;
    throw bad_input(
        "it has one word in each row, and nothing says where a sentence ends; add a column 'sentence_id', or "
        "an empty row after each sentence");
}

}  // namespace ortrain
