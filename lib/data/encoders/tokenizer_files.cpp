#include "data/encoders/tokenizer_files.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "data/words.h"
#include "formats/encoding.h"
#include "text/bert_vocabulary.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

using Json = nlohmann::json;

fs::path tokenizer_among(const ModelFiles& files) {
    const fs::path whole = files.find("tokenizer.json");
    return whole.empty() ? files.find("vocab.txt") : whole;
}

/// tokenizer_config.json, with what older versions of transformers kept in other files.
Json vocabulary_settings(const ModelFiles& files) {
    Json config = files.json("tokenizer_config.json");
    if (!config.contains("added_tokens_decoder")) {
        config.update(files.json("special_tokens_map.json"));
        const Json added = files.json("added_tokens.json");
        for (const auto& [token, id] : added.items()) config["added_tokens_decoder"][id.dump()] = token;
    }
    const Json model = files.json("config.json");
    for (const char* key : {"tokenizer_class", "model_type"}) {
        if (config["tokenizer_class"].is_null()) config["tokenizer_class"] = model.value(key, Json());
    }
    return config;
}

/// Empty where there is none, or the record has it.
fs::path tokenizer_path(const Reading& reading) {
    if (!reading.options.tokenizer.empty()) return tokenizer_file(reading.options.tokenizer);
    const bool wanted = !reading.settled.text && takes_tokens(reading.needs);
    return wanted ? tokenizer_among(reading.needs.files) : fs::path();
}

/// From the file of that name beside --tokenizer, or else beside the model. Null where it has no such key.
Json setting(std::string_view file, const char* key, const Reading& reading) {
    if (!reading.options.tokenizer.empty() && !reading.options.as_version_1) {
        const ModelFiles own(tokenizer_path(reading));
        if (!own.find(file).empty()) return own.json(file).value(key, Json());
    }
    return reading.needs.files.json(file).value(key, Json());
}

/// The tokens that a setting gives: by spelling, as an added token, by id, or as a list. Configurations keep
/// defaults that their tokenizer lacks, and those are left out.
Tokenizer::Ids ids_in(const Json& value, const Tokenizer& tokenizer) {
    Tokenizer::Ids ids;
    for (const Json& each : value.is_array() ? value : Json::array({value})) {
        const Json token = each.is_object() ? each.value("content", Json()) : each;
        if (token.is_number_unsigned() && token < tokenizer.size()) ids.push_back(token.get<int32_t>());
        if (!token.is_string()) continue;
        if (const std::optional<int32_t> id = tokenizer.id_of(token.get<std::string>())) ids.push_back(*id);
    }
    return ids;
}

std::optional<int32_t> stated_end(const Tokenizer& tokenizer, const Reading& reading) {
    constexpr std::array<std::pair<std::string_view, const char*>, 4> places{{
        {"tokenizer_config.json", "eos_token"},
        {"special_tokens_map.json", "eos_token"},
        {"generation_config.json", "eos_token_id"},
        {"config.json", "eos_token_id"},
    }};
    for (const auto& [file, key] : places) {
        const Tokenizer::Ids ids = ids_in(setting(file, key, reading), tokenizer);
        if (ids.empty()) continue;
        // Any of several stops the model.
        const auto usual = std::ranges::find(ids, tokenizer.end_id().value_or(-1));
        return usual == ids.end() ? ids.front() : *usual;
    }
    return std::nullopt;
}

int32_t given_end(const Tokenizer& tokenizer, const std::string& token) {
    if (const std::optional<int32_t> id = tokenizer.id_of(token)) return *id;
    throw bad_input("--end-token {} is no token of the tokenizer; spell it as tokenizer.json does",
                    shown(token));
}

void settle_special_tokens(const Tokenizer& tokenizer, bool is_new, Reading& reading) {
    TextState& text = *reading.settled.text;
    if (is_new) {
        text.chat.reset();
        text.end_id = stated_end(tokenizer, reading);
        // A graph may look for this very id, as a decoder's classifier does to find the last token.
        const Tokenizer::Ids padding = ids_in(setting("config.json", "pad_token_id", reading), tokenizer);
        text.padding_id = padding.empty() ? std::nullopt : std::optional(padding.front());
    }
    if (!reading.options.end_token.empty()) text.end_id = given_end(tokenizer, reading.options.end_token);
    if (!text.end_id) text.end_id = tokenizer.end_id();
    if (!text.padding_id) text.padding_id = tokenizer.padding_id().value_or(text.end_id.value_or(0));
}

/// "No limit" is written as 1e30, which is no integer here.
std::optional<int64_t> token_count(const Json& limit) {
    const bool stated =
        limit.is_number_unsigned() && limit > 0 && limit < std::numeric_limits<int32_t>::max();
    return stated ? std::optional(limit.get<int64_t>()) : std::nullopt;
}

Tokenizer parse(std::string_view json, std::string_view place) {
    try {
        return Tokenizer::parse(json);
    } catch (const Error& error) {
        throw error.within(place);
    }
}

}  // namespace

fs::path tokenizer_file(const fs::path& given) {
    if (std::error_code ignored; !is_directory(given, ignored)) return given;
    const fs::path usual = given / "tokenizer.json";
    const fs::path found = tokenizer_among(ModelFiles(usual));
    return found.empty() ? usual : found;
}

std::string tokenizer_json(const fs::path& file) {
    const MappedFile bytes(file);
    if (!file.filename().string().ends_with("vocab.txt")) return std::string(bytes.text());
    const Json config = vocabulary_settings(ModelFiles(file));
    try {
        std::string buffer;
        return text::bert_tokenizer_json(decode_text(bytes.text(), "", buffer), config);
    } catch (const Error& error) {
        throw error.within(file.string());
    }
}

bool takes_tokens(const DataNeeds& needs) {
    const auto holds_ids = [](const FieldSpec& input) {
        return is_integer(input.dtype) && input.shape.size() == 1;
    };
    return needs.labels == DataNeeds::Labels::NextTokens || std::ranges::any_of(needs.inputs, holds_ids);
}

bool takes_text(const Reading& reading) { return reading.settled.text || !tokenizer_path(reading).empty(); }

Error missing_tokenizer() {
    return bad_input(
        "the model takes token ids; put its tokenizer.json beside it, or add --tokenizer with that file");
}

Tokenizer open_tokenizer(Reading& reading) {
    if (!takes_text(reading)) throw missing_tokenizer();
    const fs::path path = tokenizer_path(reading);
    const bool given = !reading.options.tokenizer.empty();
    std::optional<TextState>& text = reading.settled.text;
    if (!text) text = TextState{.lowercase = sentence_settings(reading).lowercase};
    bool is_new = false;
    if (!path.empty()) {
        std::string json = tokenizer_json(path);
        is_new = text->tokenizer != json;
        text->tokenizer = std::move(json);
        if (!given) reading.note("{} is taken for the tokenizer; --tokenizer chooses another", path.string());
    }
    // Its parsed JSON and then its tables, as measured for vocabularies of 30,000 to 50,000 tokens.
    reading.contents.loading_bytes += 20 * std::ssize(text->tokenizer);
    Tokenizer tokenizer =
        parse(text->tokenizer,
              path.empty() ? "the model's tokenizer" : (given ? "--tokenizer " : "") + path.string());
    settle_special_tokens(tokenizer, is_new, reading);
    return tokenizer;
}

ModelFiles chat_files(const Reading& reading) {
    if (reading.options.tokenizer.empty()) return reading.needs.files;
    const ModelFiles own(tokenizer_path(reading));
    const bool has_them =
        !own.find("tokenizer_config.json").empty() || !own.find("chat_template.jinja").empty();
    return has_them ? own : reading.needs.files;
}

std::optional<int64_t> stated_token_limit(const Reading& reading) {
    return token_count(setting("tokenizer_config.json", "model_max_length", reading));
}

SentenceSettings sentence_settings(const Reading& reading) {
    if (!reading.needs.encode) return {};
    constexpr std::string_view file = "sentence_bert_config.json";
    const Json lowercase = setting(file, "do_lower_case", reading);
    return {token_count(setting(file, "max_seq_length", reading)),
            lowercase.is_boolean() && lowercase.get<bool>()};
}

}  // namespace ortrain
