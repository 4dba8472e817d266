#pragma once

#include "data/encoders/conversation.h"
#include "data/reading.h"
#include "data/records.h"

/// The layouts in which conversations are published. An Error about a record names its line.
namespace ortrain {

struct ChatLayout {
    /// Nothing for a record whose answer is empty. The records must outlive this.
    std::function<std::optional<Conversation>(const Records::Row&)> read;

    /// The columns to record, where the layout is a prompt and its completion.
    std::string prompt_column;
    std::string response_column;
};

/// TRL's and OpenAI's messages, TRL's conversational prompt and completion, ShareGPT or Alpaca. Nothing for
/// plain prompts and responses.
std::optional<ChatLayout> find_chat_layout(const Records& records, const Reading& reading);

/// Whether some cell of the column is a list of messages.
bool holds_messages(const Records& records, size_t column);

/// Those of a list, or else the cell's text as one message of that role.
std::vector<Message> messages_at(const Records& records, const Records::Row& row, size_t column,
                                 std::string_view role);

/// With the record's "tools", and its "system" unless the messages begin with their own.
Conversation conversation_of(const Records& records, const Records::Row& row, std::vector<Message> messages);

/// A prompt, of which nothing is learnt, and then its completion.
std::vector<Message> completed(std::vector<Message> prompt, std::span<const Message> completion);

}  // namespace ortrain
