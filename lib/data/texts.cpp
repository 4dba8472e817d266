#include "data/texts.h"

#include "data/approval.h"
#include "data/collector.h"
#include "data/numbers.h"
#include "data/table_labels.h"

namespace ortrain {
namespace {

using Form = Collector::Form;
using Passages = std::vector<Passage>;

/// As it is written. An empty one is an Error.
std::string text_at(const Table& table, const Table::Row& row, size_t column) {
    table.word(row, column);
    return std::string(row.cells[column]);
}

/// Nothing shows whether a lone column of texts has a header, unless that looks like a name.
void refuse_text_as_header(const Table& table, size_t column) {
    const std::string& name = table.names()[column];
    if (table.names().size() > 1 || name.find_first_of(" .,!?") == std::string::npos) return;
    throw bad_input(
        "its first row, {}, may be a text or a header; add --text-column 1 if it is a text, and else give "
        "that name to --text-column",
        shown(name));
}

/// As the flags say, as in training, by a usual name, or the only one besides the labels.
Table::Columns choose_text_columns(const Table& table, const Table::Columns& labels, Reading& reading) {
    const bool language = reading.needs.labels == DataNeeds::Labels::NextTokens;
    const Preprocessing::Text trained = reading.settled.text.value_or(Preprocessing::Text{});
    std::vector<std::string> names = reading.options.text_columns;
    if (names.empty() && !trained.columns.empty() && (!language || table.find(trained.columns.front())))
        names = trained.columns;
    if (names.size() > (language ? 1 : 2))
        throw bad_input("--text-column is given {} times; name one, or two for a pair to classify",
                        names.size());
    if (!names.empty()) return table.require_all(names, "--text-column");

    std::optional<size_t> column = table.find_any(text_column_names);
    if (!column && !reading.wants_labels()) column = table.find_any(prompt_column_names);
    if (!column && table.names().size() == labels.size() + 1) {
        for (column = 0; std::ranges::count(labels, *column) > 0;) ++*column;
        refuse_text_as_header(table, *column);
    }
    if (!column) {
        throw bad_input("no column is named text{}; choose among {} with --text-column{}",
                        language ? ", prompt and response, or messages" : "", listed(table.names()),
                        language ? ", or with --prompt-column and --response-column" : "");
    }
    reading.note("{} is taken for the text; --text-column chooses another", shown(table.names()[*column]));
    return {*column};
}

void read_labelled(const Table& table, Reading& reading) {
    const Table::Columns label_columns = choose_label_columns(table, reading);
    const Table::Columns columns = choose_text_columns(table, label_columns, reading);
    for (const size_t column : columns) {
        if (std::ranges::count(label_columns, column) > 0)
            throw bad_input(
                "{} is both the text and the label; choose another with --text-column or --label-column",
                shown(table.names()[column]));
    }
    const Survey survey(table, labels_to_survey(label_columns, reading), reading.options.decimal_mark);
    TableLabels labels(table, label_columns, survey, reading);
    Collector collector(Form::Framed, reading);
    table.scan([&](const Table::Row& row) {
        Passages passages;
        for (const size_t column : columns) passages.push_back({text_at(table, row, column)});
        collector.add(row.line, std::move(passages));
        labels.add(row);
    });
    labels.finish();
    collector.finish();
    reading.settled.text->columns = table.names(columns);
}

void read_documents(const Table& table, Reading& reading) {
    const size_t column = choose_text_columns(table, {}, reading).front();
    Collector collector(Form::Packed, reading);
    table.scan([&](const Table::Row& row) {
        // An empty document is no fault, but a record that has something else in its place is one.
        const auto is_blank = [](std::string_view cell) { return trimmed(cell).empty(); };
        if (!std::ranges::all_of(row.cells, is_blank))
            collector.add(row.line, {{text_at(table, row, column), true, true}});
    });
    collector.finish();
    reading.settled.text->columns = {table.names()[column]};
}

void read_pairs(const Table& table, size_t prompt, size_t response, Reading& reading) {
    const Approval approval(table, reading);
    Collector collector(Form::Joined, reading);
    reading.note("each example is {}, then {} and the token that ends a text; the loss leaves out the first",
                 shown(table.names()[prompt]), shown(table.names()[response]));
    table.scan([&](const Table::Row& row) {
        if (!approval.approves(row)) return;
        collector.add(row.line, {{text_at(table, row, prompt)}, {text_at(table, row, response), true, true}});
    });
    collector.finish();
    reading.settled.text->prompt_column = table.names()[prompt];
    reading.settled.text->response_column = table.names()[response];
}

/// The columns of a conversation's messages at one position.
struct Message {
    size_t role;
    size_t content;
    std::optional<size_t> weight;  ///< of 0 for a reply that is not to be learnt, in OpenAI's layout
};

std::vector<Message> find_messages(const Table& table) {
    std::vector<Message> messages;
    const auto find = [&](std::string_view field) {
        return table.find(fmt::format("messages.{}.{}", messages.size(), field));
    };
    while (const std::optional<size_t> role = find("role")) {
        const std::optional<size_t> content = find("content");
        if (!content)
            throw bad_input(
                "its messages have no \"content\" that is a string; give each a role and a content");
        messages.push_back({*role, *content, find("weight")});
    }
    return messages;
}

void read_conversations(const Table& table, Reading& reading) {
    const std::vector<Message> messages = find_messages(table);
    const Approval approval(table, reading);
    Collector collector(Form::Joined, reading);
    const ChatTemplate chat = ChatTemplate::for_tokenizer(collector.tokenizer());
    reading.note("each message is written as {:?}, and the loss counts what the assistant says",
                 chat.pattern());
    table.scan([&](const Table::Row& row) {
        if (!approval.approves(row)) return;
        Passages passages;
        for (const auto& [role, content, weight] : messages) {
            if (!passages.empty() && row.cells[role].empty() && row.cells[content].empty()) continue;
            const std::string speaker = folded(table.word(row, role));
            chat.add_message(
                speaker, speaker == "system" ? std::string(row.cells[content]) : text_at(table, row, content),
                !weight || read_truth(row.cells[*weight]) != false, passages);
        }
        if (passages.size() == 1)
            throw bad_input("line {}: no message has the role assistant; add the reply, or drop the record",
                            row.line);
        collector.add(row.line, std::move(passages));
    });
    collector.finish();
    reading.settled.text->chat_template = chat.pattern();
}

void read_for_language_model(const Table& table, Reading& reading) {
    const DataOptions& options = reading.options;
    const Preprocessing::Text trained = reading.settled.text.value_or(Preprocessing::Text{});
    const auto choose = [&](const std::string& given, const std::string& before,
                            std::span<const std::string_view> usual, std::string_view flag) {
        if (!given.empty()) return std::optional(table.require(given, flag));
        const std::optional<size_t> again = before.empty() ? std::nullopt : table.find(before);
        return again ? again : table.find_any(usual);
    };
    const auto prompt =
        choose(options.prompt_column, trained.prompt_column, prompt_column_names, "--prompt-column");
    const auto response =
        choose(options.response_column, trained.response_column, response_column_names, "--response-column");
    if (!options.prompt_column.empty() || !options.response_column.empty()) {
        if (!options.text_columns.empty())
            throw bad_input("--text-column does not go with prompts and responses; drop one or the other");
        return read_pairs(table, prompt ? *prompt : table.require("prompt", "--prompt-column"),
                          response ? *response : table.require("response", "--response-column"), reading);
    }
    const bool as_documents =
        !options.text_columns.empty() || (!trained.columns.empty() && table.find(trained.columns.front()));
    if (!as_documents && table.find("messages.0.role")) return read_conversations(table, reading);
    if (!as_documents && prompt && response) return read_pairs(table, *prompt, *response, reading);
    read_documents(table, reading);
}

/// Where to stop so that threads can share a long text: before a word, where every tokenizer splits anyway.
size_t piece_size(std::string_view text) {
    const auto is_letter = [](char letter) { return letter > ' ' && letter <= '~'; };
    for (size_t at = 1 << 16; (at = text.find(' ', at)) != std::string_view::npos && at + 1 < text.size();
         ++at) {
        if (is_letter(text[at - 1]) && is_letter(text[at + 1])) return at;
    }
    return text.size();
}

}  // namespace

void read_texts(const Table& table, Reading& reading) {
    if (reading.needs.labels == DataNeeds::Labels::NextTokens) return read_for_language_model(table, reading);
    if (!reading.options.prompt_column.empty() || !reading.options.response_column.empty())
        throw bad_input(
            "prompts and responses are for a language model; add --loss causal-lm, or use --text-column");
    read_labelled(table, reading);
}

void read_plain_text(std::string_view text, Reading& reading) {
    std::string with_line_feeds;  // a CR alone ends a line only in a text that has no LF
    if (text.find('\n') == std::string_view::npos && text.find('\r') != std::string_view::npos) {
        std::ranges::replace_copy(text, std::back_inserter(with_line_feeds), '\r', '\n');
        text = with_line_feeds;
    }
    const bool language = reading.needs.labels == DataNeeds::Labels::NextTokens;
    Collector collector(language ? Form::Packed : Form::Framed, reading);
    for (int64_t line = 1, pieces = 0; !text.empty(); ++pieces) {
        const std::string_view stored =
            text.substr(0, language ? piece_size(text) : std::min(text.find('\n'), text.size() - 1) + 1);
        text.remove_prefix(stored.size());
        std::string piece;
        for (size_t at = 0; at < stored.size(); ++at) {
            if (!stored.substr(at).starts_with("\r\n")) piece += stored[at];
        }
        if (language) {
            collector.add(line, {{std::move(piece), true, text.empty()}}, pieces > 0);
        } else if (!trimmed(piece).empty()) {
            collector.add(line, {{std::string(trimmed(piece))}});
        }
        line += std::ranges::count(stored, '\n');
    }
    collector.finish();
}

}  // namespace ortrain
