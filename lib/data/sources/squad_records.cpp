#include "data/sources/squad_records.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Kind = Cell::Kind;
using Answers = std::vector<SquadRecord::Answer>;

const Cell& first_of(const Cell& record, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
        if (const Cell& cell = record[name]; cell.kind != Kind::Empty) return cell;
    }
    return record[*names.begin()];
}

/// A lone value is a list of one, and an empty text of none.
std::span<const Cell> as_list(const Cell& cell) {
    if (cell.kind == Kind::List) return cell.items();
    return {&cell, trimmed(cell.text).empty() ? size_t{0} : size_t{1}};
}

void add_answers(const Cell& texts, const Cell& starts, Answers& answers) {
    const std::span<const Cell> text = as_list(texts);
    const std::span<const Cell> start = as_list(starts);
    if (!text.empty() && !start.empty() && start.size() != text.size()) {
        throw bad_input("it has {} but {}; give one for each", counted(std::ssize(text), "answer"),
                        counted(std::ssize(start), "answer_start"));
    }
    for (size_t i = 0; i < text.size(); ++i)
        answers.push_back({text[i].text, start.empty() ? std::string_view() : start[i].text});
}

/// A record of two lists, a list of records, or columns of their own.
std::optional<Answers> answers_of(const Cell& record) {
    const Cell& given = first_of(record, {"answers.text", "answers", "answer.text", "answer_text", "answer"});
    if (given.kind == Kind::Empty) return std::nullopt;
    if (given.text.starts_with("{'") || given.text.starts_with("{\""))
        throw bad_input("its answers are a record that was saved as text; save the data as JSON Lines");
    Answers answers;
    const std::span<const Cell> records = given.kind == Kind::Record ? std::span(&given, 1) : given.items();
    if (records.empty() || records.front().kind != Kind::Record) {
        add_answers(given, first_of(record, {"answers.answer_start", "answer.answer_start", "answer_start"}),
                    answers);
        return answers;
    }
    for (const Cell& each : records) {
        if (each["text"].kind == Kind::Empty) throw bad_input("an answer has no 'text'; give it one");
        add_answers(each["text"], each["answer_start"], answers);
    }
    return answers;
}

std::string_view text_of(const Cell& cell, std::string_view name) {
    if (!trimmed(cell.text).empty()) return cell.text;
    throw bad_input("its {} is no text, or is empty; fill it in, or drop the record", name);
}

class Scanner {
public:
    explicit Scanner(const std::function<void(const SquadRecord&)>& visit) : visit_(visit) {}

    void scan(const Cell& row, int64_t line) {
        line_ = line;
        count_ = 0;
        descend(row, row["context"], false);
    }

private:
    void descend(const Cell& record, const Cell& outer_context, bool is_nested) {
        const Cell& context = record["context"].kind == Kind::Empty ? outer_context : record["context"];
        const Cell& inner = first_of(record, {"qas", "paragraphs", "data"});
        if (inner.kind != Kind::List || record["question"].kind != Kind::Empty)
            return take(record, context, is_nested);
        for (const Cell& item : inner.items()) descend(item, context, true);
    }

    void take(const Cell& record, const Cell& context, bool is_nested) {
        ++count_;
        const std::string_view id = first_of(record, {"id", "qid"}).text;
        std::string place = fmt::format("line {}", line_);
        if (!id.empty()) place += fmt::format(", question {}", shown(id));
        if (id.empty() && is_nested) place += fmt::format(", question {}", count_);
        try {
            visit_({line_, id.empty() ? place : std::string(id), text_of(record["question"], "question"),
                    text_of(context, "context"), answers_of(record)});
        } catch (const Error& error) {
            throw error.within(place);
        }
    }

    const std::function<void(const SquadRecord&)>& visit_;
    int64_t line_ = 0;
    int64_t count_ = 0;  ///< of the questions on that line
};

}  // namespace

void scan_squad(const Records& records, const std::map<size_t, std::string_view>& renamed,
                const std::function<void(const SquadRecord&)>& visit) {
    const auto is_there = [&](std::string_view name) {
        return records.find(name) ||
               std::ranges::any_of(renamed, [&](const auto& entry) { return entry.second == name; });
    };
    if (!(is_there("question") && is_there("context")) && !is_there("qas") && !is_there("paragraphs") &&
        !is_there("data")) {
        throw bad_input(
            "qa takes the columns 'question', 'context' and 'answers', or SQuAD's own JSON, but the columns "
            "are {}; name the question and then the context with --text-column",
            listed(records.names()));
    }
    Scanner scanner(visit);
    std::vector<Cell> cells;
    records.scan([&](const Records::Row& row) {
        cells.clear();
        for (const auto& [column, name] : renamed) cells.emplace_back(row.cells[column]).name = name;
        for (size_t column = 0; column < row.cells.size(); ++column) {
            if (!renamed.contains(column))
                cells.emplace_back(row.cells[column]).name = records.names()[column];
        }
        scanner.scan({.kind = Kind::Record, .first_item = cells.data(), .item_count = cells.size()},
                     row.line);
    });
}

}  // namespace ortrain
