#include "text/pipeline.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/damage.h"
#include "base/files.h"
#include "text/byte_pairs.h"
#include "text/charsmap.h"
#include "text/unigram.h"
#include "text/word_piece.h"

namespace ortrain::text {
namespace {

using nlohmann::json;

/// Files write a setting that they lack as null, or leave it out.
const json& field(const json& object, std::string_view key) {
    static const json null;
    return object.contains(key) ? object.at(key) : null;
}

template <class T>
T setting(const json& object, std::string_view key, T otherwise) {
    return field(object, key).is_null() ? std::move(otherwise) : object.at(key).get<T>();
}

Id id_from(const json& number) {
    if (!number.is_number_unsigned() || number >= std::numeric_limits<Id>::max())
        throw bad_input("an id is not a whole number below 2^31; save the tokenizer again");
    return number;
}

Error lacking(std::string_view stage, std::string_view type) {
    return unsupported(
        "ortrain does not have the {} '{}'; tokenize with the `tokenizers` package, and give the ids as an "
        ".npz",
        stage, type);
}

/// Visits the steps of a stage, which may be none, one, or a Sequence that lists them under `key`.
void for_each_step(const json& stage, std::string_view key,
                   const std::function<void(const std::string& type, const json& step)>& visit) {
    std::vector pending{&stage};
    while (!pending.empty()) {
        const json& step = *pending.back();
        pending.pop_back();
        if (step.is_null()) continue;
        if (step.at("type") == "Sequence") {
            const json& steps = step.at(key);
            for (auto inner = steps.rbegin(); inner != steps.rend(); ++inner) pending.push_back(&*inner);
        } else {
            visit(step.at("type"), step);
        }
    }
}

Pattern pattern_from(const json& step) {
    const json& pattern = step.at("pattern");
    if (pattern.contains("String")) return literal(pattern.at("String"));
    return oniguruma_regex(pattern.at("Regex").get<std::string>());
}

std::vector<Normalizer> bert_normalizers(const json& step) {
    std::vector<Normalizer> steps;
    if (step.at("clean_text")) steps.emplace_back(clean);
    if (step.at("handle_chinese_chars")) steps.emplace_back(space_ideographs);
    if (setting<bool>(step, "strip_accents", step.at("lowercase")))
        steps.insert(steps.end(), {normal_form(NormalForm::NFD), dropping(is_accent)});
    if (step.at("lowercase")) steps.emplace_back(lower_case);
    return steps;
}

std::vector<Normalizer> normalizers_from(const std::string& type, const json& step) {
    if (type == "BertNormalizer") return bert_normalizers(step);
    if (type == "NFC") return {normal_form(NormalForm::NFC)};
    if (type == "NFD") return {normal_form(NormalForm::NFD)};
    if (type == "NFKC") return {normal_form(NormalForm::NFKC)};
    if (type == "NFKD") return {normal_form(NormalForm::NFKD)};
    if (type == "Lowercase") return {lower_case};
    if (type == "StripAccents") return {dropping(is_mark)};
    if (type == "Strip") return {stripping(step.at("strip_left"), step.at("strip_right"))};
    if (type == "Replace") return {replacing(pattern_from(step), step.at("content"))};
    if (type == "Prepend") return {prepending(step.at("prepend"))};
    if (type == "Precompiled") return {CharsMap(step.at("precompiled_charsmap").get<std::string_view>())};
    if (type == "Nmt") return {dropping(is_nmt_control), replacing(character_class(is_nmt_space), " ")};
    throw lacking("normalizer", type);
}

Delimiters delimiters_from(const json& step) {
    const auto name = setting<std::string>(step, "behavior", "Isolated");
    if (name == "Removed") return Delimiters::Removed;
    if (name == "Isolated") return Delimiters::Isolated;
    if (name == "MergedWithPrevious") return Delimiters::MergedWithPrevious;
    if (name == "MergedWithNext") return Delimiters::MergedWithNext;
    if (name == "Contiguous") return Delimiters::Contiguous;
    throw lacking("behavior", name);
}

std::vector<Splitter> byte_level(const json& step) {
    std::vector<Splitter> steps;
    if (step.at("add_prefix_space")) steps.push_back(marking_spaces(" ", Prepend::Always));
    if (setting(step, "use_regex", true)) steps.push_back(gpt2_words());
    steps.push_back(byte_spelling());
    return steps;
}

std::string character_from(const json& step, std::string_view key) {
    std::string character = step.at(key);
    if (count_characters(character) != 1)
        throw bad_input("its {} {:?} is not one character; save the tokenizer again", key, character);
    return character;
}

Prepend prepend_from(const json& step) {
    const auto scheme = setting<std::string>(step, "prepend_scheme",
                                             setting(step, "add_prefix_space", true) ? "always" : "never");
    if (scheme == "always") return Prepend::Always;
    if (scheme == "first") return Prepend::First;
    if (scheme == "never") return Prepend::Never;
    throw lacking("prepend_scheme", scheme);
}

std::vector<Splitter> metaspace(const json& step) {
    const std::string mark = character_from(step, "replacement");
    std::vector steps{marking_spaces(mark, prepend_from(step))};
    if (setting(step, "split", true)) steps.push_back(split_at(literal(mark), Delimiters::MergedWithNext));
    return steps;
}

std::vector<Splitter> splitters_from(const std::string& type, const json& step) {
    const Splitter at_spaces = split_at(character_class(is_space), Delimiters::Removed);
    const Pattern punctuation = character_class(is_punctuation);
    if (type == "BertPreTokenizer") return {at_spaces, split_at(punctuation, Delimiters::Isolated)};
    if (type == "ByteLevel") return byte_level(step);
    if (type == "Metaspace") return metaspace(step);
    if (type == "Split") return {split_at(pattern_from(step), delimiters_from(step), step.at("invert"))};
    if (type == "Punctuation") return {split_at(punctuation, delimiters_from(step))};
    if (type == "Whitespace") return {words_and_symbols()};
    if (type == "WhitespaceSplit") return {at_spaces};
    if (type == "Digits") {
        return {split_at(character_class(is_numeric),
                         step.at("individual_digits") ? Delimiters::Isolated : Delimiters::Contiguous)};
    }
    throw lacking("pre-tokenizer", type);
}

void read_splitters(const json& stage, Pipeline& pipeline) {
    for_each_step(stage, "pretokenizers", [&](const std::string& type, const json& step) {
        // "First" means at the first character of the input, which an earlier step may have dropped.
        if (type == "Metaspace" && prepend_from(step) == Prepend::First)
            pipeline.needs_origins |= !pipeline.normalizers.empty() || !pipeline.splitters.empty();
        pipeline.is_byte_level |= type == "ByteLevel";
        std::ranges::move(splitters_from(type, step), std::back_inserter(pipeline.splitters));
    });
}

/// Older files leave it to be told from the fields.
std::string model_type(const json& model) {
    if (model.contains("type")) return model.at("type");
    if (model.contains("merges")) return "BPE";
    if (model.contains("max_input_chars_per_word")) return "WordPiece";
    return model.at("vocab").is_array() ? "Unigram" : "WordLevel";
}

BytePairs byte_pairs_from(const json& model, std::shared_ptr<const Vocabulary> vocabulary) {
    if (setting(model, "dropout", 0.0) != 0)
        throw unsupported("ortrain does not have BPE 'dropout'; set it to null in the file");
    BytePairs::Options options{.prefix = setting<std::string>(model, "continuing_subword_prefix", ""),
                               .suffix = setting<std::string>(model, "end_of_word_suffix", ""),
                               .fuse_unknown = setting(model, "fuse_unk", false),
                               .byte_fallback = setting(model, "byte_fallback", false),
                               .ignore_merges = setting(model, "ignore_merges", false)};
    if (!field(model, "unk_token").is_null()) options.unknown = model.at("unk_token").get<std::string>();

    BytePairs pairs(std::move(vocabulary), std::move(options));
    for (const json& merge : model.at("merges")) {
        if (merge.is_array()) {
            pairs.add_merge(merge.at(0).get<std::string_view>(), merge.at(1).get<std::string_view>());
        } else if (const auto line = merge.get<std::string_view>(); !line.starts_with("#version")) {
            if (std::ranges::count(line, ' ') != 1)
                throw bad_input("the merge {:?} is not two tokens; save the tokenizer again", line);
            pairs.add_merge(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
        }
    }
    return pairs;
}

/// `tokenizers` reads a number as its digits divided by a power of ten, which rounds twice. The last bit
/// decides between spellings that are otherwise as probable, such as a+aa and aa+a.
double score_from(const json& number) {
    const double exact = number;
    std::string digits = fmt::format("{}", std::abs(exact));
    const size_t point = digits.find('.');
    if (point == std::string::npos || digits.find('e') != std::string::npos) return exact;
    digits.erase(point, 1);
    const double scale = std::pow(10.0, static_cast<double>(digits.size() - point));
    return std::copysign(static_cast<double>(std::stoull(digits)) / scale, exact);
}

Unigram unigram_from(const json& model, const std::shared_ptr<Vocabulary>& vocabulary) {
    std::vector<double> scores;
    for (const json& entry : model.at("vocab").get_ref<const json::array_t&>()) {
        vocabulary->add(entry.at(0), scores.size());
        scores.push_back(score_from(entry.at(1)));
    }
    const json& unknown = field(model, "unk_id");
    return {vocabulary, std::move(scores), unknown.is_null() ? std::nullopt : std::optional(id_from(unknown)),
            setting(model, "byte_fallback", false)};
}

WordModel word_level(std::shared_ptr<const Vocabulary> vocabulary, std::string unknown) {
    return [vocabulary = std::move(vocabulary), unknown = std::move(unknown)](std::string_view word,
                                                                              Tokens& tokens) {
        const std::optional<Id> id = vocabulary->find(word);
        tokens.push_back({id ? *id : vocabulary->at(unknown), {0, word.size()}});
    };
}

/// Fills the vocabulary too.
WordModel model_from(const json& model, const std::shared_ptr<Vocabulary>& vocabulary) {
    const std::string type = model_type(model);
    if (type == "Unigram") return unigram_from(model, vocabulary);
    if (type != "BPE" && type != "WordPiece" && type != "WordLevel") throw lacking("model", type);

    for (const auto& [token, id] : model.at("vocab").get_ref<const json::object_t&>())
        vocabulary->add(token, id_from(id));
    if (type == "BPE") return byte_pairs_from(model, vocabulary);
    if (type == "WordLevel") return word_level(vocabulary, model.at("unk_token"));
    return WordPiece{vocabulary, model.at("unk_token"), model.at("continuing_subword_prefix"),
                     model.at("max_input_chars_per_word")};
}

// `tokenizers` ignores the ids that the file gives these, and numbers new ones on from the model's.
void read_added_tokens(const json& tokens, Id next, Pipeline& pipeline) {
    for (const json& token : tokens) {
        const std::string content = token.at("content");
        if (content.empty() || pipeline.added.find(content)) continue;
        const std::optional<Id> known = pipeline.vocabulary->find(content);
        const AddedToken added{known ? *known : next++, token.at("lstrip"), token.at("rstrip"),
                               token.at("single_word"), setting(token, "special", false)};
        pipeline.added.add(content, added.id);
        if (added.is_special) pipeline.special.insert(added.id);
        if (token.at("normalized")) {
            pipeline.normalized_tokens.add(normalize({content}, pipeline.normalizers).view().bytes, added);
        } else {
            pipeline.raw_tokens.add(content, added);
        }
    }
}

std::vector<Slot> slots_from(const json& step, std::string_view key) {
    std::vector<Slot> slots;
    for (const json& piece : step.at(key)) {
        const bool is_text = piece.contains("Sequence");
        const json& part = piece.at(is_text ? "Sequence" : "SpecialToken");
        const std::string name = part.at("id");
        Slot& slot = slots.emplace_back(Slot{Slot::Kind::Special, id_from(part.at("type_id"))});
        if (is_text) {
            if (name != "A" && (name != "B" || key == "single"))
                throw bad_input("its {} template has a sequence {:?}; save the tokenizer again", key, name);
            slot.kind = name == "A" ? Slot::Kind::First : Slot::Kind::Second;
        } else {
            for (const json& id : step.at("special_tokens").at(name).at("ids"))
                slot.special.push_back(id_from(id));
        }
    }
    return slots;
}

Frames frames_from(const std::string& type, const json& step) {
    using enum Slot::Kind;
    if (type == "TemplateProcessing") return {slots_from(step, "single"), slots_from(step, "pair")};
    if (type != "BertProcessing" && type != "RobertaProcessing") throw lacking("post-processor", type);

    const Slot cls{Special, 0, {id_from(step.at("cls").at(1))}};
    const Slot sep{Special, 0, {id_from(step.at("sep").at(1))}};
    const Slot first{First};
    if (type == "RobertaProcessing") return {{cls, first, sep}, {cls, first, sep, sep, {Second}, sep}};
    return {{cls, first, sep}, {cls, first, sep, {Second, 1}, {Special, 1, sep.special}}};
}

void read_post_processor(const json& stage, Pipeline& pipeline) {
    std::optional<Frames> frames;
    for_each_step(stage, "processors", [&](const std::string& type, const json& step) {
        if ((type == "ByteLevel" || type == "RobertaProcessing") && setting(step, "trim_offsets", true))
            pipeline.trims.push_back({setting(step, "add_prefix_space", true)});
        if (type == "ByteLevel") return;
        if (frames) throw lacking("second framing post-processor", type);
        frames = frames_from(type, step);
    });
    const Slot first{Slot::Kind::First};
    pipeline.frames = frames.value_or(Frames{{first}, {first, {Slot::Kind::Second, 1}}});
}

Decoder decoder_from(const std::string& type, const json& step) {
    if (type == "ByteLevel") return read_spelled_bytes;
    if (type == "ByteFallback") return read_fallback_bytes;
    if (type == "Fuse") return fuse;
    if (type == "WordPiece") return joining_word_pieces(step.at("prefix"), step.at("cleanup"));
    if (type == "BPEDecoder") return spacing_after(step.at("suffix"));
    if (type == "Metaspace")
        return unmarking_spaces(character_from(step, "replacement"), prepend_from(step) != Prepend::Never);
    if (type == "CTC")
        return collapsing(step.at("pad_token"), step.at("word_delimiter_token"), step.at("cleanup"));
    if (type == "Replace") return replacing_in_each(pattern_from(step), step.at("content"));
    if (type == "Strip")
        return stripping_each(character_from(step, "content"), step.at("start"), step.at("stop"));
    throw unsupported("ortrain does not have the decoder '{}'; decode with the `tokenizers` package", type);
}

/// Most uses decode nothing, so a fault here waits for one that does.
std::vector<Decoder> decoders_from(const json& stage) {
    const auto failing = [](const Error& error) {
        return std::vector<Decoder>{[error](const Pieces&) -> Pieces { throw error; }};
    };
    if (stage.is_null())
        return {[](const Pieces& pieces) { return Pieces{fmt::to_string(fmt::join(pieces, " "))}; }};
    try {
        std::vector<Decoder> steps;
        for_each_step(stage, "decoders", [&](const std::string& type, const json& step) {
            steps.push_back(decoder_from(type, step));
        });
        return steps;
    } catch (const Error& error) {
        return failing(error);
    } catch (const json::exception& error) {
        return failing(
            bad_input("the tokenizer's decoder is not whole ({}); save it again", json_reason(error)));
    }
}

Pipeline pipeline_from(const json& file) {
    if (!field(file, "model").is_object())
        throw bad_input("it has no \"model\"; give the tokenizer.json, which holds the whole tokenizer");
    if (const auto version = setting<std::string>(file, "version", "1.0"); version != "1.0")
        throw lacking("file version", version);

    Pipeline pipeline;
    const json& model = file.at("model");
    const auto vocabulary = std::make_shared<Vocabulary>();
    pipeline.model = model_from(model, vocabulary);
    pipeline.vocabulary = vocabulary;
    for_each_step(field(file, "normalizer"), "normalizers", [&](const std::string& type, const json& step) {
        std::ranges::move(normalizers_from(type, step), std::back_inserter(pipeline.normalizers));
    });
    read_splitters(field(file, "pre_tokenizer"), pipeline);
    read_added_tokens(field(file, "added_tokens"), model.at("vocab").size(), pipeline);
    read_post_processor(field(file, "post_processor"), pipeline);
    pipeline.decoders = decoders_from(field(file, "decoder"));
    if (const json& padding = field(file, "padding"); !padding.is_null())
        pipeline.padding = id_from(padding.at("pad_id"));
    return pipeline;
}

}  // namespace

Pipeline parse_pipeline(std::string_view text) {
    if (const auto cause = failed_download(text)) throw bad_input("{}", *cause);
    try {
        return pipeline_from(json::parse(text));
    } catch (const json::parse_error& error) {
        throw bad_input("it is not JSON from byte {} on; give the model's tokenizer.json", error.byte);
    } catch (const json::exception& error) {
        throw bad_input("it is not a whole tokenizer.json ({}); save it again", json_reason(error));
    }
}

}  // namespace ortrain::text
