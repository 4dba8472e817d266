#include "tasks/speech.h"

#include <nlohmann/json.hpp>

#include "data/encoders/transcripts.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr const char* generation_file = "generation_config.json";
constexpr const char* no_timestamps = "<|notimestamps|>";

/// "en" of "<|en|>".
std::string code_of(const std::string& token) {
    return token.starts_with("<|") && token.ends_with("|>") ? token.substr(2, token.size() - 4) : token;
}

/// That which a configuration forces after the start token, or null.
Json forced_language(Json config) {
    for (const Json& pair : config["forced_decoder_ids"]) {
        if (pair.is_array() && pair.size() == 2 && pair[0] == 1) return pair[1];
    }
    return nullptr;
}

/// transformers also takes the English name of a language, which the tokenizer does not know.
std::string stated_language(Json generation, const Json& config) {
    const Json& languages = generation["lang_to_id"];
    if (const Json named = generation.value("language", Json()); named.is_string()) {
        const std::string code = named == "english" ? "en" : code_of(named);
        return languages.contains("<|" + code + "|>") ? code : "";
    }
    const Json forced = forced_language(forced_language(generation).is_null() ? config : generation);
    for (const auto& [token, id] : languages.items()) {
        if (id == forced) return code_of(token);
    }
    return {};
}

/// Whisper is told the language, the job, and to write no times.
Tokenizer::Ids opening_of(const Tokenizer& tokenizer, int32_t start, const std::string& language) {
    Names tokens;
    if (!language.empty()) tokens = {"<|" + language + "|>", "<|transcribe|>"};
    if (tokenizer.id_of(no_timestamps)) tokens.emplace_back(no_timestamps);
    Tokenizer::Ids opening{start};
    for (const std::string& token : tokens) {
        const std::optional<int32_t> id = tokenizer.id_of(token);
        if (!id)
            throw bad_input(
                "the tokenizer has no {}; give {} the code of one of the model's languages, such as en",
                shown(token), language_flag);
        opening.push_back(*id);
    }
    return opening;
}

/// Other models' tokenizers frame a transcript themselves, perhaps with the start token.
Tokenizer::Ids target_of(const std::string& text, const Tokenizer& tokenizer, Tokenizer::Ids ids,
                         std::optional<int32_t> end) {
    const int32_t start = ids.front();
    Tokenizer::Ids own = tokenizer.encode(text);
    if (ids.size() == 1) own = tokenizer.frame(std::move(own), std::nullopt, INT32_MAX).ids;
    ids.insert(ids.end(), own.begin() + (!own.empty() && own.front() == start ? 1 : 0), own.end());
    ids.erase(ids.begin());
    if (end && (ids.empty() || ids.back() != end)) ids.push_back(*end);
    return ids;
}

}  // namespace

std::string language_of(const ModelSetup& setup, const std::string& given) {
    constexpr int least_multilingual_vocabulary = 51865;
    const ModelFiles files(setup.path);
    Json generation = files.json(generation_file);
    Json config = files.json("config.json");
    if (generation["is_multilingual"] == false) {
        if (given.empty() || given == "en") return {};
        throw bad_input("{} knows only English; leave out {}, or use a multilingual model",
                        setup.path.string(), language_flag);
    }
    if (!given.empty()) return code_of(given);
    const bool is_multilingual =
        generation["is_multilingual"] == true ||
        (config["model_type"] == "whisper" && config["vocab_size"] >= least_multilingual_vocabulary);
    if (!is_multilingual) return {};
    if (std::string stated = stated_language(generation, config); !stated.empty()) return stated;
    throw bad_input("{} knows many languages, and nothing says which is spoken; add {} CODE, such as en",
                    setup.path.string(), language_flag);
}

int64_t decoder_positions(const ModelSetup& setup) {
    const Json stated = ModelFiles(setup.path).json("config.json")["max_target_positions"];
    return stated.is_number_unsigned() && stated < INT32_MAX ? stated.get<int64_t>() : 0;
}

Tokens transcript_tokens(const Records& records, const TextEncoder& text, int32_t start,
                         const std::string& language, Reading& reading) {
    const Tokenizer& tokenizer = text.tokenizer();
    Transcripts transcripts{opening_of(tokenizer, start, language)};
    if (!language.empty())
        reading.note("the language is {}; {} names another", shown(language), language_flag);

    Collector collector(Collector::Form::Joined, tokenizer, text.max_length(), reading);
    const auto add = [&](const Records::Row& row, const std::string& transcript) {
        collector.add(row, transcript.size(), [&, transcript](int64_t most) -> Tokenizer::Encoding {
            const Tokenizer::Ids ids =
                target_of(transcript, tokenizer, transcripts.opening, reading.settled.text->end_id);
            if (ids.size() < 2) throw bad_input("the transcript has no tokens; fill it in, or drop the row");
            if (std::ssize(ids) <= most) return {ids, Tokenizer::Ids(ids.size(), 1)};
            throw bad_input("the transcript has {} tokens, but only {} fit; split the clip, or drop the row",
                            ids.size(), most);
        });
    };
    if (reading.wants_labels()) {
        scan_transcripts(records, reading, [&](const Records::Row& row, std::string_view transcript) {
            add(row, transcripts.texts.emplace_back(transcript));
        });
    } else {
        records.scan([&](const Records::Row& row) { add(row, "."); });  // binding wants every input
    }
    Tokens tokens = collector.finish("transcripts");
    reading.contents.originals = std::move(transcripts);
    return tokens;
}

ConfigChanges language_changes(const ModelSetup& setup, const std::string& language) {
    if (language.empty() || ModelFiles(setup.path).find(generation_file).empty()) return {};
    const Json changes{{"language", language}, {"task", "transcribe"}, {"forced_decoder_ids", nullptr}};
    return {{generation_file, changes.dump()}};
}

}  // namespace ortrain
