#include "data/encoders/chat.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/encoders/chat_pattern.h"
#include "data/encoders/chat_template.h"
#include "formats/encoding.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

std::string text_of(const std::filesystem::path& path) {
    if (path.empty()) return {};
    const MappedFile file(path);
    try {
        std::string buffer;
        return std::string(decode_text(file.text(), "", buffer));
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

/// The setting is one template, or a list of named ones.
std::string template_named(std::string_view name, const Json& setting) {
    if (setting.is_string()) return name == "default" ? setting.get<std::string>() : "";
    for (const Json& each : setting) {
        if (each.is_object() && each.value("name", Json()) == name &&
            each.value("template", Json()).is_string())
            return each.at("template");
    }
    return {};
}

std::map<std::string, std::string> named_tokens(const ModelFiles& files, const Json& config) {
    const Json older = files.json("special_tokens_map.json");
    std::map<std::string, std::string> tokens;
    for (const Json* settings : {&older, &config}) {
        for (const auto& [name, setting] : settings->items()) {
            const Json token = setting.is_object() ? setting.value("content", Json()) : setting;
            if (name.ends_with("_token") && token.is_string()) tokens[name] = token;
        }
    }
    return tokens;
}

ChatPrompt by_pattern(const Conversation& conversation, const TextState& text, const Tokenizer& tokenizer) {
    const ChatPattern pattern = ChatPattern::for_tokenizer(tokenizer);
    std::vector<Passage> passages;
    for (const Message& message : conversation.messages)
        pattern.add_message(message.role, message.content, false, passages);
    pattern.add_message("assistant", "", false, passages);
    ChatPrompt prompt{tokenizer.opening(),
                      pattern.after_content.empty() ? text.end_id : tokenizer.id_of(pattern.after_content)};
    std::ranges::copy(tokenizer.encode(passages.front().text), back_inserter(prompt.ids));
    return prompt;
}

}  // namespace

std::optional<ChatSource> find_chat_source(const ModelFiles& files, const TextState& text) {
    if (text.chat || !text.chat_pattern.empty()) return text.chat;
    const Json config = files.json("tokenizer_config.json");
    ChatSource source{text_of(files.find("chat_template.jinja")),
                      text_of(files.find("additional_chat_templates/tool_use.jinja"))};
    if (const Json setting = config.value("chat_template", Json()); source.usual.empty()) {
        source = {template_named("default", setting), template_named("tool_use", setting)};
        if (source.usual.empty() && setting.is_structured() && !setting.empty()) {
            throw bad_input(
                "{} has no chat template named 'default'; save the one to use as chat_template.jinja",
                files.find("tokenizer_config.json").string());
        }
    }
    if (source.usual.empty()) return std::nullopt;
    source.tokens = named_tokens(files, config);
    return source;
}

std::optional<ChatPrompt> chat_prompt(const ModelFiles& files, const TextState& text,
                                      const Tokenizer& tokenizer, std::string_view prompt,
                                      std::string_view system) {
    Conversation conversation;
    if (!system.empty()) conversation.messages.push_back({"system", std::string(system)});
    conversation.messages.push_back({"user", std::string(prompt)});
    if (const std::optional<ChatSource> source = find_chat_source(files, text)) {
        const ChatTemplate chat(*source, tokenizer, text.end_id);
        return ChatPrompt{chat.prompt(conversation), chat.turn_end()};
    }
    if (text.chat_pattern.empty()) return std::nullopt;
    return by_pattern(conversation, text, tokenizer);
}

}  // namespace ortrain
