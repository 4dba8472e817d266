#include "data/encoders/conversations.h"

#include "data/encoders/chat.h"
#include "data/encoders/chat_template.h"
#include "data/encoders/text_encoder.h"
#include "data/encoders/tokenizer_files.h"
#include "data/words.h"

namespace ortrain {
namespace {

std::vector<Passage> passages_of(const Conversation& conversation, const ChatPattern& pattern, int64_t line) {
    std::vector<Passage> passages;
    for (const Message& message : conversation.messages) {
        if (message.calls_tools && trimmed(message.content).empty()) {
            throw bad_input(
                "line {}: message {} calls a tool, which only a chat template can write; put the model's "
                "chat_template.jinja beside it",
                line, &message - conversation.messages.data() + 1);
        }
        pattern.add_message(message.role, message.content, message.is_learnt, passages);
    }
    return passages;
}

}  // namespace

ConversationEncoder::ConversationEncoder(const Tokenizer& tokenizer, Reading& reading)
    : pattern_(ChatPattern::for_tokenizer(tokenizer)) {
    TextState& text = *reading.settled.text;
    if (!text.chat && !reading.options.as_before_chat_templates) {
        text.chat = find_chat_source(chat_files(reading), text);
        if (text.chat && !reading.options.end_token.empty())
            text.chat->tokens["eos_token"] = reading.options.end_token;
    }
    if (text.chat) {
        template_ = std::make_shared<ChatTemplate>(*text.chat, tokenizer, text.end_id);
        reading.note(
            "the model's chat template writes each conversation, and the loss counts what the assistant "
            "says");
    } else {
        text.chat_pattern = pattern_.pattern();
        reading.note("each message is written as {:?}, and the loss counts what the assistant says",
                     text.chat_pattern);
    }
}

void ConversationEncoder::add(const Records::Row& row, Conversation conversation,
                              Collector& collector) const {
    if (std::ranges::none_of(conversation.messages, &Message::is_reply))
        throw bad_input("line {}: no message has the role assistant; add the reply, or drop the record",
                        row.line);
    if (!template_) return collector.add(row, passages_of(conversation, pattern_, row.line));
    size_t bytes = conversation.tools.size();
    for (const Message& message : conversation.messages)
        bytes += sizeof message + message.content.size() + message.details.size();
    collector.add(row, bytes, [chat = template_, conversation = std::move(conversation)](int64_t most) {
        return chat->encode(conversation, most);
    });
}

void encode_conversations(const Records& records, const ChatLayout& layout, Reading& reading) {
    TextEncoder text(reading);
    const ConversationEncoder encoder(text.tokenizer(), reading);
    std::vector<int64_t> unanswered;
    text.encode(Collector::Form::Joined, [&](Collector& collector) {
        records.scan([&](const Records::Row& row) {
            if (reading.left_out.contains(row.number)) return;
            if (std::optional<Conversation> conversation = layout.read(row))
                return encoder.add(row, std::move(*conversation), collector);
            reading.left_out.add(row.number);
            unanswered.push_back(row.line);
        });
    });
    if (!unanswered.empty())
        reading.warn("records with an empty answer are left out: {}, the first on line {}", unanswered.size(),
                     unanswered.front());
    if (layout.prompt_column.empty()) return;
    reading.settled.text->prompt_column = layout.prompt_column;
    reading.settled.text->response_column = layout.response_column;
}

}  // namespace ortrain
