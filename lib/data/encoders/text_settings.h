#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/wording.h"
#include "options/option.h"

namespace ortrain {

struct TextOptions {
    Names text_columns;  ///< two for a pair
    std::string prompt_column;
    std::string response_column;
    std::filesystem::path tokenizer;
    std::string end_token;
    std::optional<int64_t> max_length;

    Names given_flags() const;
};

void declare(OptionSet& set, TextOptions& options);

/// A model's own chat template, in Jinja.
struct ChatSource {
    std::string usual;
    std::string for_tools;                      ///< in its place where a conversation has tools. Often empty
    std::map<std::string, std::string> tokens;  ///< that it knows by name, such as bos_token
};

/// How text becomes tokens, as a trained model records it.
struct TextState {
    std::string tokenizer;  ///< the contents of its file
    int64_t max_length = 0;
    Names columns;
    std::string prompt_column;
    std::string response_column;
    std::string chat_pattern;        ///< the built-in one, for the model's users: the tokenizer decides it
    std::optional<ChatSource> chat;  ///< in its place
    std::optional<int32_t> end_id;
    std::optional<int32_t> padding_id;
    bool lowercase = false;  ///< before the tokenizer sees it

    static TextState from_json(const nlohmann::json& json);
    nlohmann::json to_json(int version) const;
};

}  // namespace ortrain
