#pragma once

#include "data/encoders/chat_layouts.h"
#include "data/encoders/collector.h"

namespace ortrain {

class ChatTemplate;

/// Makes examples of conversations, by the model's chat template or else by a built-in pattern. It settles
/// the record's copy of that.
class ConversationEncoder {
public:
    ConversationEncoder(const Tokenizer& tokenizer, Reading& reading);

    /// The loss counts what the assistant says. The collector's form is Joined.
    void add(const Records::Row& row, Conversation conversation, Collector& collector) const;

private:
    std::shared_ptr<const ChatTemplate> template_;  ///< null where the pattern serves
    ChatPattern pattern_;
};

/// An example for each record that is not left out.
void encode_conversations(const Records& records, const ChatLayout& layout, Reading& reading);

}  // namespace ortrain
