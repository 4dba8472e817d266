#pragma once

#include "data/encoders/conversation.h"
#include "data/encoders/text_settings.h"
#include "jinja/template.h"
#include "text/tokenizer.h"

namespace ortrain {

/// Makes tokens of a conversation by the model's own template. The text of a message never gives a special
/// token. Threads may share one.
class ChatTemplate {
public:
    /// `end_id` is the token that ends a text.
    ChatTemplate(const ChatSource& source, Tokenizer tokenizer, std::optional<int32_t> end_id);

    /// The token with which the assistant ends its turn.
    std::optional<int32_t> turn_end() const { return turn_end_; }

    /// The conversation, and what opens the assistant's answer to it.
    Tokenizer::Ids prompt(const Conversation& conversation) const;

    /// The types are 1 for the tokens of each reply that is learnt, up to and with the one that ends it.
    /// Beyond the first `most` tokens, they only tell whether there is such a reply.
    Tokenizer::Encoding encode(const Conversation& conversation, int64_t most) const;

private:
    using Token = Tokenizer::Token;

    /// Templates differ in how they take a message that calls tools.
    struct CallForm {
        bool content_is_none = false;  ///< rather than empty
        bool arguments_are_text = false;
    };

    /// A conversation as a template takes it.
    struct Chat {
        jinja::List messages;
        jinja::Value tools = jinja::None();
    };

    class Example;

    static Chat chat_of(const Conversation& conversation, CallForm form);
    jinja::Text write(const Chat& chat, size_t messages, bool opens_reply) const;
    std::vector<Token> tokens_of(const jinja::Text& text) const;
    bool is_special(const Token& token, std::string_view text) const;
    std::optional<int32_t> find_turn_end(std::optional<int32_t> end_id) const;
    CallForm find_call_form() const;

    Tokenizer tokenizer_;
    jinja::Template usual_;
    std::optional<jinja::Template> for_tools_;
    jinja::Dict named_tokens_;
    CallForm call_form_;
    std::optional<int32_t> turn_end_;
};

}  // namespace ortrain
