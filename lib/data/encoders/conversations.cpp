#include "data/encoders/conversations.h"

#include "data/encoders/text_encoder.h"
#include "data/words.h"

namespace ortrain {
namespace {

std::vector<Passage> passages_of(const Cell& messages, const ChatTemplate& chat, int64_t line) {
    std::vector<Passage> passages;
    int64_t number = 0;
    for (const Cell& message : messages.items()) {
        ++number;
        const std::string role = folded(message["role"].text);
        const Cell& content = message["content"];
        if (role.empty() && content.text.empty() && !content.has_items() && number > 1) continue;
        if (role.empty())
            throw bad_input("line {}: message {} has no \"role\"; give each a role and a content", line,
                            number);
        if (content.has_items() || (role != "system" && trimmed(content.text).empty())) {
            throw bad_input(
                "line {}: message {} has no text as its \"content\"; give each a role, and a content that is "
                "a string",
                line, number);
        }
        // OpenAI's layout gives a weight of 0 to a reply that is not to be learnt.
        chat.add_message(role, content.text, read_truth(message["weight"].text) != false, passages);
    }
    if (passages.size() <= 1)
        throw bad_input("line {}: no message has the role assistant; add the reply, or drop the record",
                        line);
    return passages;
}

}  // namespace

std::optional<size_t> find_conversations(const Records& records) {
    const std::optional<size_t> column = records.traits().has_lists ? records.find("messages") : std::nullopt;
    if (!column) return std::nullopt;
    bool has_roles = false;
    records.scan([&](const Records::Row& row) {
        const std::span<const Cell> messages = row.cells[*column].items();
        has_roles = has_roles || (!messages.empty() && messages.front()["role"].kind != Cell::Kind::Empty);
    });
    return has_roles ? column : std::nullopt;
}

void encode_conversations(const Records& records, size_t column, Reading& reading) {
    TextEncoder text(reading);
    const ChatTemplate chat = ChatTemplate::for_tokenizer(text.tokenizer());
    text.encode(Collector::Form::Joined, [&](Collector& collector) {
        reading.note("each message is written as {:?}, and the loss counts what the assistant says",
                     chat.pattern());
        records.scan([&](const Records::Row& row) {
            if (!reading.left_out.contains(row.number))
                collector.add(row, passages_of(row.cells[column], chat, row.line));
        });
    });
    reading.settled.text->chat_template = chat.pattern();
}

}  // namespace ortrain
