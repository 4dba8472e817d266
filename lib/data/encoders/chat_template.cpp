#include "data/encoders/chat_template.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/words.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace ortrain {
namespace {

using jinja::Origin;
using jinja::Text;
using Json = nlohmann::ordered_json;

// Where a stretch of the written conversation came from.
constexpr Origin tools_origin = 1;
Origin content_origin(size_t message) { return 2 * message + 2; }
Origin details_origin(size_t message) { return 2 * message + 3; }
bool is_of(size_t message, const Text::Span& span) { return span.origin / 2 == message + 1; }

bool shows(const Text& text, Origin origin) {
    return std::ranges::count(text.spans(), origin, &Text::Span::origin) > 0;
}

/// The last of a message that the template wrote, and all that follows it.
std::pair<std::string_view, std::string_view> ending_of(size_t message, const Text& text) {
    const auto last =
        std::find_if(text.spans().rbegin(), text.spans().rend(), std::bind_front(is_of, message));
    if (last == text.spans().rend()) return {};
    return {text.view().substr(last->begin, last->end - last->begin), text.view().substr(last->end)};
}

size_t common_size(std::string_view a, std::string_view b) {
    return std::ranges::mismatch(a, b).in1 - a.begin();
}

Error fault_of_template(const Error& error, std::string_view remedy) {
    return {error.fault(), fmt::format("the model's chat template, at its {}; {}", error.what(), remedy)};
}

constexpr std::string_view replace_it = "put a chat_template.jinja that does without beside the model";

jinja::Template parse(std::string_view source) {
    try {
        return jinja::Template(source);
    } catch (const Error& error) {
        throw fault_of_template(error, error.fault() == Fault::Unsupported ? replace_it : "mend it");
    }
}

/// A plain role may become part of a special token, as in '<|' + role + '|>'.
Text role_of(const Message& message, Origin origin) {
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    return Text(message.role, std::ranges::all_of(message.role, is_plain) ? 0 : origin);
}

/// OpenAI's layout has a call's arguments as text, and transformers' as an object.
std::string with_arguments(const std::string& details, bool as_text) {
    Json json = Json::parse(details);
    for (Json& call : json.at("tool_calls")) {
        Json& function = call.contains("function") ? call["function"] : call;
        if (!function.contains("arguments")) continue;
        Json& arguments = function["arguments"];
        const auto value =
            jinja::from_json(arguments.is_string() ? arguments.get<std::string>() : arguments.dump(), 0);
        if (!value || !value->is<jinja::Dict>() || arguments.is_string() == as_text) continue;
        arguments = as_text ? Json(jinja::to_json(*value).view()) : Json::parse(arguments.get<std::string>());
    }
    return json.dump();
}

}  // namespace

/// Finds the replies within a written conversation. A template may write a reply otherwise once more messages
/// follow it, as those do that drop earlier reasoning. So each is found by its own text, and only what comes
/// just before and after that is compared with how the template writes the conversation so far.
class ChatTemplate::Example {
public:
    Example(const ChatTemplate& writer, const Conversation& conversation)
        : writer_(writer),
          messages_(conversation.messages),
          chat_(writer.chat_of(conversation, writer.call_form_)),
          whole_(writer.write(chat_, messages_.size(), false)),
          tokens_(writer.tokens_of(whole_)),
          scored_(tokens_.size()) {
        for (size_t message = 0; message < messages_.size(); ++message) check_is_written(message);
    }

    Tokenizer::Encoding encode(int64_t most) && {
        for (size_t turn = 0; turn < messages_.size(); ++turn) {
            if (!messages_[turn].is_reply() || !messages_[turn].is_learnt) continue;
            const auto first = std::ranges::find_if(whole_.spans(), std::bind_front(is_of, turn));
            const size_t start = token_after(start_of(turn, first));
            const bool is_cut_off = std::cmp_greater_equal(start, most);
            const size_t stop = is_cut_off ? tokens_.size() : stop_of(turn, first);
            std::fill(scored_.begin() + std::min(start, stop), scored_.begin() + stop, 1);
            if (is_cut_off) break;
            leave_out_later_messages(turn, first, stop);
        }
        Tokenizer::Encoding encoding{.type_ids = std::move(scored_)};
        for (const Token& token : tokens_) encoding.ids.push_back(token.id);
        return encoding;
    }

private:
    using Place = std::vector<Text::Span>::const_iterator;

    /// Templates pass over what they do not know. Only a system prompt may go that way.
    void check_is_written(size_t number) const {
        const Message& message = messages_[number];
        if (message.calls_tools && !shows(whole_, details_origin(number))) {
            throw bad_input(
                "message {} calls a tool, which the model's chat template does not write; drop the record, "
                "or use a template for tools",
                number + 1);
        }
        if (message.role == "system" || (!message.is_reply() && trimmed(message.content).empty()) ||
            std::ranges::any_of(whole_.spans(), std::bind_front(is_of, number)))
            return;
        throw bad_input(
            "the model's chat template writes nothing of message {}, whose role is {}; give it a role "
            "that the template knows, or drop it",
            number + 1, shown(message.role));
    }

    /// The first token that ends beyond that byte. A special one may have taken the white space after it.
    size_t token_after(size_t byte) const {
        const auto token =
            std::ranges::partition_point(tokens_, [&](Token each) { return each.span.end <= byte; });
        const bool only_strips = token != tokens_.end() && token->span.begin < byte &&
                                 trimmed(whole_.view().substr(byte, token->span.end - byte)).empty() &&
                                 writer_.is_special(*token, whole_.view());
        return token - tokens_.begin() + (only_strips ? 1 : 0);
    }

    /// The byte at which the model takes over from its prompt.
    size_t start_of(size_t turn, Place first) const {
        if (turn == 0 || first == whole_.spans().begin()) return first->begin;
        const Text prompt = writer_.write(chat_, turn, true);
        if (whole_.view().starts_with(prompt.view())) return prompt.size();
        const Text::Span& before = first[-1];
        if (prompt.spans().empty() || prompt.spans().back().origin != before.origin) return first->begin;
        return before.end + common_size(prompt.view().substr(prompt.spans().back().end),
                                        whole_.view().substr(before.end, first->begin - before.end));
    }

    /// The token after the one that ends the turn. A last turn that nothing ends gets such a token.
    size_t stop_of(size_t turn, Place first) {
        const bool is_last = turn + 1 == messages_.size();
        const Text so_far = is_last ? whole_ : writer_.write(chat_, turn + 1, false);
        const auto ending = ending_of(turn, so_far);
        const std::string_view closing = ending.second;
        const auto closed = [&](Place span) { return common_size(whole_.view().substr(span->end), closing); };

        // Some of a message may be written again, as a tool's name is in that tool's answer.
        const auto likeness = [&](Place span) {
            return std::pair(whole_.view().substr(0, span->end).ends_with(ending.first), closed(span));
        };
        Place last = first;
        for (Place span = first; span != whole_.spans().end(); ++span) {
            if (is_of(turn, *span) && likeness(span) >= likeness(last)) last = span;
        }
        const size_t next = last + 1 == whole_.spans().end() ? whole_.size() : last[1].begin;
        const size_t end =
            last->end + jinja::stripped(closing.substr(0, closed(last)), jinja::Side::Right).size();

        size_t stop = token_after(last->end);
        bool has_special = false;
        for (size_t at = stop; at < tokens_.size() && tokens_[at].span.begin < next; ++at) {
            if (tokens_[at].id == writer_.turn_end_) return at + 1;
            if (tokens_[at].span.begin >= end) continue;
            stop = at + 1;
            has_special = has_special || writer_.is_special(tokens_[at], whole_.view());
        }
        if (!is_last || has_special || !writer_.turn_end_) return stop;
        tokens_.resize(stop);
        tokens_.push_back({*writer_.turn_end_, {whole_.size(), whole_.size()}});
        scored_.resize(tokens_.size());
        return tokens_.size();
    }

    /// Some templates write the answers of tools within the turn that calls them.
    void leave_out_later_messages(size_t turn, Place first, size_t stop) {
        size_t from = stop;
        for (Place span = first; span != whole_.spans().end() && token_after(span->begin) < stop; ++span) {
            if (is_of(turn, *span)) continue;
            from = std::min(from, token_after(span->begin));
            std::fill(scored_.begin() + from,
                      scored_.begin() + std::clamp(token_after(span->end), from, stop), 0);
        }
    }

    const ChatTemplate& writer_;
    const std::vector<Message>& messages_;
    Chat chat_;
    Text whole_;
    std::vector<Token> tokens_;
    Tokenizer::Ids scored_;
};

ChatTemplate::ChatTemplate(const ChatSource& source, Tokenizer tokenizer, std::optional<int32_t> end_id)
    : tokenizer_(std::move(tokenizer)), usual_(parse(source.usual)) {
    if (!source.for_tools.empty()) for_tools_ = parse(source.for_tools);
    for (const auto& [name, token] : source.tokens) named_tokens_.set(name, Text(token));
    call_form_ = find_call_form();
    turn_end_ = find_turn_end(end_id);
}

Tokenizer::Ids ChatTemplate::prompt(const Conversation& conversation) const {
    Tokenizer::Ids ids;
    const Chat chat = chat_of(conversation, call_form_);
    for (const Token& token : tokens_of(write(chat, chat.messages.size(), true))) ids.push_back(token.id);
    return ids;
}

Tokenizer::Encoding ChatTemplate::encode(const Conversation& conversation, int64_t most) const {
    return Example(*this, conversation).encode(most);
}

ChatTemplate::Chat ChatTemplate::chat_of(const Conversation& conversation, CallForm form) {
    Chat chat;
    for (const Message& message : conversation.messages) {
        const size_t number = chat.messages.size();
        jinja::Dict fields;
        fields.set("role", role_of(message, content_origin(number)));
        fields.set("content", Text(message.content, content_origin(number)));
        if (message.calls_tools && message.content.empty() && form.content_is_none)
            fields.set("content", jinja::None());
        if (!message.details.empty()) {
            const jinja::Value details = *jinja::from_json(
                message.calls_tools ? with_arguments(message.details, form.arguments_are_text)
                                    : message.details,
                details_origin(number));
            for (const auto& [name, value] : details.as<jinja::Dict>()->entries()) fields.set(name, value);
        }
        chat.messages.emplace_back(std::move(fields));
    }
    if (conversation.tools.empty()) return chat;
    const std::optional<jinja::Value> tools = jinja::from_json(conversation.tools, tools_origin);
    if (!tools || !tools->is<jinja::List>())
        throw bad_input("'tools' is no JSON list; give it one, with a schema for each tool");
    if (*tools) chat.tools = *tools;
    return chat;
}

Text ChatTemplate::write(const Chat& chat, size_t messages, bool opens_reply) const {
    jinja::Dict variables = named_tokens_;
    variables.set("messages", jinja::List(chat.messages.begin(), chat.messages.begin() + messages));
    variables.set("tools", chat.tools);
    variables.set("documents", jinja::None());
    variables.set("add_generation_prompt", opens_reply);
    try {
        return (chat.tools && for_tools_ ? *for_tools_ : usual_).render(variables);
    } catch (const Error& error) {
        throw fault_of_template(error, error.fault() == Fault::Unsupported
                                           ? replace_it
                                           : "mend the conversation, or the template");
    }
}

std::vector<Tokenizer::Token> ChatTemplate::tokens_of(const Text& text) const {
    std::vector<Tokenizer::Span> literal;
    for (const Text::Span& span : text.spans()) literal.push_back({span.begin, span.end});
    return tokenizer_.tokens(text.view(), literal);
}

/// Decoding leaves out special tokens, and perhaps a lone space.
bool ChatTemplate::is_special(const Token& token, std::string_view text) const {
    return tokenizer_.decode({&token.id, 1}).empty() &&
           !trimmed(text.substr(token.span.begin, token.span.size())).empty();
}

/// By what the template writes after a reply, at the end and where the user goes on. The token that ends a
/// text often is another, and some templates write both.
std::optional<int32_t> ChatTemplate::find_turn_end(std::optional<int32_t> end_id) const {
    const Chat chat = chat_of({{{"user", "Hello"}, {"assistant", "Hello"}, {"user", "Hello"}}}, {});
    const auto special_tokens_after_reply = [&](size_t messages) {
        const Text text = write(chat, messages, false);
        std::string_view closing = ending_of(1, text).second;
        if (!closing.empty() && is_of(2, text.spans().back()))
            closing.remove_suffix(text.size() - text.spans().back().begin);
        Tokenizer::Ids ids;
        for (const Token& token : tokenizer_.tokens(closing)) {
            if (is_special(token, closing)) ids.push_back(token.id);
        }
        return ids;
    };
    try {
        const Tokenizer::Ids at_end = special_tokens_after_reply(2);
        const Tokenizer::Ids within = special_tokens_after_reply(3);
        if (std::ranges::count(at_end, end_id) > 0 && std::ranges::count(within, end_id) > 0) return end_id;
        return !at_end.empty() ? at_end.front() : !within.empty() ? within.front() : end_id;
    } catch (const Error&) {
        return end_id;  // the user's own conversations will show whether that is a fault
    }
}

/// The first in which the template writes a call.
ChatTemplate::CallForm ChatTemplate::find_call_form() const {
    const Conversation trial{
        {{"user", "Hello"},
         {"assistant", "",
          R"({"tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}]})",
          true}},
        R"([{"type": "function", "function": {"name": "f", "description": "Nothing",
             "parameters": {"type": "object", "properties": {}, "required": []}}}])"};
    const auto is_written = [&](CallForm form) {
        try {
            return shows(write(chat_of(trial, form), 2, false), details_origin(1));
        } catch (const Error&) {
            return false;
        }
    };
    constexpr std::array<CallForm, 4> forms{{{false, false}, {true, false}, {false, true}, {true, true}}};
    const auto form = std::ranges::find_if(forms, is_written);
    return form == forms.end() ? forms.front() : *form;
}

}  // namespace ortrain
