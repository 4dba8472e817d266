#include "text/bert_vocabulary.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "base/damage.h"
#include "base/files.h"
#include "text/unicode.h"

namespace ortrain::text {
namespace {

using nlohmann::json;

/// Others keep a vocab.txt too, but split or frame their text in their own way.
void require_bert(const std::string& kind) {
    constexpr std::array berts{"bert",        "distilbert", "electra", "mobilebert",
                               "squeezebert", "convbert",   "ernie",   "megatron-bert"};
    const std::string name = lowercase(kind.substr(0, kind.find("Tokenizer")));
    if (std::ranges::count(berts, name) > 0) return;
    throw unsupported(
        "ortrain reads only BERT's vocab.txt, and this is of '{}'; save the tokenizer with transformers, and "
        "give its tokenizer.json",
        kind);
}

json ids_by_line(std::string_view text) {
    json ids = json::object();
    for (size_t line = 0; !text.empty(); ++line) {
        const size_t end = std::min(text.find('\n'), text.size());
        ids[without_trailing_space(text.substr(0, end))] = line;
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return ids;
}

/// transformers lowers the case unless it is told not to, which would hide much of a cased vocabulary.
bool lowers_case(const json& ids, const json& config) {
    if (config.contains("do_lower_case")) return config.at("do_lower_case");
    if (!ids.contains("A")) return true;
    throw bad_input(
        R"(it has capitals, but nothing says whether to keep them; put a tokenizer_config.json with )"
        R"({{"do_lower_case": false}} beside it)");
}

/// A token is given as its spelling, or as an object with more to say.
json added_token(const json& given, bool is_special) {
    json token{{"lstrip", false}, {"rstrip", false}, {"single_word", false}, {"normalized", !is_special}};
    token.update(given.is_object() ? given : json{{"content", given}});
    token["special"] = is_special || token.value("special", false);
    return token;
}

json special_token(const json& config, const std::string& role, const char* usual) {
    const json given = config.value(role + "_token", json());
    return added_token(given.is_null() ? json(usual) : given, true);
}

/// Of two with the same spelling, the first counts, and those that the vocabulary lacks are numbered in
/// order.
json added_tokens(const json& ids, const json& config) {
    json special = json::array();
    for (const auto& [role, usual] : {std::pair{"unk", "[UNK]"},
                                      {"sep", "[SEP]"},
                                      {"pad", "[PAD]"},
                                      {"cls", "[CLS]"},
                                      {"mask", "[MASK]"}}) {
        const json token = special_token(config, role, usual);
        if (ids.contains(token.at("content"))) special.push_back(token);
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
        for (const json& token : config.value(key, json())) special.push_back(added_token(token, true));
    }

    std::map<int64_t, json> by_id;
    const json numbered = config.value("added_tokens_decoder", json::object());
    for (const auto& [id, token] : numbered.items()) {
        const json& content = token.is_object() ? token.at("content") : token;
        const auto is_it = [&](const json& other) { return other.at("content") == content; };
        by_id[json::parse(id).get<int64_t>()] = added_token(token, std::ranges::any_of(special, is_it));
    }
    json tokens = json::array();
    for (const auto& [id, token] : by_id) tokens.push_back(token);
    tokens.insert(tokens.end(), special.begin(), special.end());
    return tokens;
}

json description_of(const json& ids, const json& config) {
    const auto with_id = [&](const char* role, const char* usual) {
        const std::string token = special_token(config, role, usual).at("content");
        if (!ids.contains(token)) throw bad_input("it lacks {}; give the model's whole vocab.txt", token);
        return json::array({token, ids.at(token)});
    };
    return {
        {"added_tokens", added_tokens(ids, config)},
        {"normalizer",
         {{"type", "BertNormalizer"},
          {"clean_text", true},
          {"handle_chinese_chars", config.value("tokenize_chinese_chars", true)},
          {"strip_accents", config.value("strip_accents", json())},
          {"lowercase", lowers_case(ids, config)}}},
        {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
        {"model",
         {{"type", "WordPiece"},
          {"vocab", ids},
          {"unk_token", with_id("unk", "[UNK]").front()},
          {"continuing_subword_prefix", "##"},
          {"max_input_chars_per_word", 100}}},
        {"post_processor",
         {{"type", "BertProcessing"}, {"cls", with_id("cls", "[CLS]")}, {"sep", with_id("sep", "[SEP]")}}},
        {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
}

}  // namespace

std::string bert_tokenizer_json(std::string_view vocabulary, const json& config) {
    if (const auto cause = failed_download(vocabulary)) throw bad_input("{}", *cause);
    try {
        if (const json kind = config.value("tokenizer_class", json()); !kind.is_null()) require_bert(kind);
        return description_of(ids_by_line(vocabulary), config).dump();
    } catch (const json::exception& error) {
        throw bad_input("the tokenizer's settings beside it are damaged ({}); save them again",
                        json_reason(error));
    }
}

}  // namespace ortrain::text
