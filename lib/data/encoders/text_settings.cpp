#include "data/encoders/text_settings.h"

#include "data/settings.h"

namespace ortrain {
namespace {

std::optional<int32_t> token_id(const nlohmann::json& json, const char* key) {
    if (!json.contains(key)) return std::nullopt;
    const auto id = json.at(key).get<int32_t>();
    if (id < 0) throw damaged_record("a token id is negative");
    return id;
}

}  // namespace

Names TextOptions::given_flags() const {
    return those_given({{"--text-column", !text_columns.empty()},
                        {"--tokenizer", !tokenizer.empty()},
                        {"--end-token", !end_token.empty()},
                        {"--max-length", max_length.has_value()}});
}

// clang-format off
void declare(OptionSet& set, TextOptions& options) {
    set.add("Text", {
        single("--tokenizer", "FILE", "A tokenizer.json. Default: the one beside the model", options.tokenizer, any_text),
        single("--end-token", "TOKEN", "The token that ends a text. Default: as the model's files say", options.end_token, any_text),
        repeated("--text-column", "NAME", "The column of texts, or twice for a pair. Default: text, or a name like it", options.text_columns, any_text),
        single("--prompt-column", "NAME", "The column of prompts. Default: prompt, or a name like it", options.prompt_column, any_text),
        single("--response-column", "NAME", "The column of responses. Default: response, or a name like it", options.response_column, any_text),
        single("--max-length", "TOKENS", "The most tokens in an example. Default: 512, or the model's limit", options.max_length, positive_integer),
    });
}
// clang-format on

TextState TextState::from_json(const nlohmann::json& json) {
    TextState text{.end_id = token_id(json, "end_id"), .padding_id = token_id(json, "padding_id")};
    json.at("tokenizer").get_to(text.tokenizer);
    json.at("max_length").get_to(text.max_length);
    if (text.max_length < 1) throw damaged_record("the length is below 1");
    take(json, "columns", text.columns);
    take(json, "prompt_column", text.prompt_column);
    take(json, "response_column", text.response_column);
    take(json, "chat_template", text.chat_pattern);
    if (json.contains("jinja")) {
        const nlohmann::json& jinja = json.at("jinja");
        text.chat = ChatSource{jinja.at("default")};
        take(jinja, "tool_use", text.chat->for_tools);
        take(jinja, "tokens", text.chat->tokens);
    }
    take(json, "lowercase", text.lowercase);
    return text;
}

nlohmann::json TextState::to_json(int version) const {
    nlohmann::json json{{"tokenizer", tokenizer}, {"max_length", max_length}};
    put(json, "columns", columns);
    put(json, "prompt_column", prompt_column);
    put(json, "response_column", response_column);
    put(json, "chat_template", chat_pattern);
    if (version < 2) return json;
    if (end_id) json["end_id"] = *end_id;
    if (padding_id) json["padding_id"] = *padding_id;
    if (lowercase) json["lowercase"] = true;
    if (chat) {
        json["jinja"]["default"] = chat->usual;
        put(json["jinja"], "tool_use", chat->for_tools);
        put(json["jinja"], "tokens", chat->tokens);
    }
    return json;
}

}  // namespace ortrain
