#include "data/encoders/language_texts.h"

#include "base/page_window.h"
#include "data/encoders/approval.h"
#include "data/encoders/conversations.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/text_encoder.h"
#include "data/flat_records.h"
#include "data/sources/text_lines.h"

namespace ortrain {
namespace {

using Form = Collector::Form;

void encode_documents(const Records& records, Reading& reading) {
    const size_t column = choose_text_columns(records, {}, reading).front();
    TextEncoder(reading).encode(Form::Packed, [&](Collector& collector) {
        records.scan([&](const Records::Row& row) {
            // An empty document is no fault, but a record that has something else in its place is one.
            const auto is_blank = [](const Cell& cell) { return trimmed(cell.text).empty(); };
            if (!std::ranges::all_of(row.cells, is_blank))
                collector.add(row, {{text_at(records, row, column), true, true}});
        });
    });
    reading.settled.text->columns = {records.names()[column]};
}

void encode_pairs(const Records& records, size_t prompt, size_t response, Reading& reading) {
    leave_out_rejected(records, reading);
    TextEncoder(reading).encode(Form::Joined, [&](Collector& collector) {
        reading.note(
            "each example is {}, then {} and the token that ends a text; the loss leaves out the first",
            shown(records.names()[prompt]), shown(records.names()[response]));
        records.scan([&](const Records::Row& row) {
            if (!reading.left_out.contains(row.number))
                collector.add(
                    row, {{text_at(records, row, prompt)}, {text_at(records, row, response), true, true}});
        });
    });
    reading.settled.text->prompt_column = records.names()[prompt];
    reading.settled.text->response_column = records.names()[response];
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

std::string with_line_feeds(std::string_view text, char line_end) {
    std::string fed;
    for (size_t at = 0; at < text.size(); ++at) {
        if (!text.substr(at).starts_with("\r\n")) fed += text[at] == line_end ? '\n' : text[at];
    }
    return fed;
}

}  // namespace

void encode_language_texts(const Records& records, Reading& reading) {
    const DataOptions& options = reading.options;
    const TextState trained = reading.settled.text.value_or(TextState{});
    const bool as_documents =
        !options.text_columns.empty() ||
        (!trained.columns.empty() && FlatRecords(records).find(trained.columns.front()));
    if (const auto layout = as_documents ? std::nullopt : find_chat_layout(records, reading)) {
        leave_out_rejected(records, reading);
        return encode_conversations(records, *layout, reading);
    }
    const FlatRecords flat(records);
    const auto [prompt, response] = find_pair_columns(flat, reading);
    if (!options.prompt_column.empty() || !options.response_column.empty()) {
        if (!options.text_columns.empty())
            throw bad_input("--text-column does not go with prompts and responses; drop one or the other");
        const auto or_else = [](const std::string& given, const char* usual) {
            return given.empty() ? usual : given;
        };
        if (!prompt) flat.require(or_else(options.prompt_column, "prompt"), "--prompt-column");
        if (!response) flat.require(or_else(options.response_column, "response"), "--response-column");
        return encode_pairs(flat, *prompt, *response, reading);
    }
    if (!as_documents && prompt && response) return encode_pairs(flat, *prompt, *response, reading);
    encode_documents(flat, reading);
}

void encode_document(std::string_view text, Reading& reading) {
    const char line_end = line_end_of(text);
    TextEncoder(reading).encode(Form::Packed, [&](Collector& collector) {
        PageWindow window(text);
        for (Records::Row piece{0, 1}; !text.empty(); ++piece.number) {
            window.move_to(text);
            const std::string_view stored = text.substr(0, piece_size(text));
            text.remove_prefix(stored.size());
            collector.add(piece, {{with_line_feeds(stored, line_end), true, text.empty()}}, piece.number > 0);
            piece.line += std::ranges::count(stored, line_end);
        }
    });
}

}  // namespace ortrain
