#include "fuzz/readers.h"

#include <sys/mman.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint.h"
#include "data/batches.h"
#include "data/bind.h"
#include "data/encoders/alphabet.h"
#include "data/encoders/answer_spans.h"
#include "data/encoders/chat_template.h"
#include "data/encoders/mask_legend.h"
#include "data/encoders/series_windows.h"
#include "data/encoders/tagged_words.h"
#include "data/flat_records.h"
#include "data/sources/box_files.h"
#include "formats/encoding.h"
#include "formats/idx.h"
#include "formats/safetensors.h"
#include "formats/sound.h"
#include "ort/checkpoint.h"
#include "text/bert_vocabulary.h"
#include "text/tokenizer.h"

namespace ortrain::fuzz {
namespace {

/// A file that never touches the disk.
class MemoryFile {
public:
    explicit MemoryFile(std::string_view contents) : descriptor_(memfd_create("sample", MFD_CLOEXEC)) {
        ensure(write(descriptor_, contents.data(), contents.size()) == std::ssize(contents),
               "a sample was not written");
    }
    MemoryFile(const MemoryFile&) = delete;
    MemoryFile& operator=(const MemoryFile&) = delete;
    ~MemoryFile() { close(descriptor_); }

    std::filesystem::path path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

private:
    int descriptor_;
};

void read_elements(const Arrays& arrays) {
    for (const auto& [name, array] : arrays) array.cast(DType::F32);
}

void gather_batch(const Dataset& data, const DataNeeds& needs) {
    const Rows rows = all_rows(std::min<int64_t>(data.examples(), 8));
    std::vector<Field> fields = bind_inputs(data, needs.inputs);
    const bool classes = needs.labels == DataNeeds::Labels::Classes;
    attempt(
        [&] { fields.push_back(bind_labels(data, {"labels", classes ? DType::I64 : DType::F32}, fields)); });
    for (const Field& field : fields) {
        std::vector<std::byte> batch(rows.size() * field.example_bytes());
        field.gather({rows}, batch);
    }
    data.fingerprint();
}

/// The seeds of every format hold four numbers an example.
const FieldSpec features{"x", DType::F32, {FieldSpec::any}};

void read_arrays(std::string_view file) {
    const DataNeeds needs{{features}};
    gather_batch(read_dataset(MemoryFile(file).path(), DataUse::Training, {.threads = 1}, needs), needs);
}

void read_idx_file(std::string_view file) {
    const Dataset data("sample", {{"x", read_idx(MemoryFile(file).path())}});
    gather_batch(data, {{features}});
}

void read_safetensors_file(std::string_view file) {
    read_elements(read_safetensors(MemoryFile(file).path()));
}

constexpr std::string_view small_tokenizer =
    R"({"pre_tokenizer": {"type": "Whitespace"}, "model": {"type": "WordPiece", "unk_token": "[UNK]",
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        "vocab": {"[UNK]": 0, "[PAD]": 1, "</s>": 2, "a": 3, "##a": 4, "red": 5}}})";

/// As features and as text, and again as the held-out data of the same run.
void read_table(std::string_view file) {
    static const MemoryFile tokenizer(small_tokenizer);
    const MemoryFile table(file);
    const auto read_as = [&](DataOptions options, const DataNeeds& needs) {
        attempt([&] {
            options.threads = 1;
            const Dataset data = read_dataset(table.path(), DataUse::Training, options, needs);
            options.preprocessing = data.preprocessing();
            gather_batch(data, needs);
            gather_batch(read_dataset(table.path(), DataUse::HeldOut, options, needs), needs);
        });
    };
    using enum DataNeeds::Labels;
    const FieldSpec ids{"input_ids", DType::I64, {FieldSpec::any}};
    DataOptions text;
    text.tokenizer = tokenizer.path();
    switch (file.size() % 4) {
        case 0: return read_as({}, {{features}, Classes});
        case 1: return read_as({}, {{features}, Numbers});
        case 2: return read_as(text, {{ids}, Classes});
        default: return read_as(text, {{ids}, NextTokens});
    }
}

/// As CoNLL or as records of words, and as questions.
void read_marked_text(std::string_view file) {
    static const MemoryFile tokenizer(small_tokenizer);
    const MemoryFile data(file);
    DataOptions options;
    options.tokenizer = tokenizer.path();
    options.max_length = 8;
    options.threads = 1;
    DataNeeds needs{{{"input_ids", DType::I64, {FieldSpec::any}}}};
    if (file.size() % 2 == 0) needs.labels = DataNeeds::Labels::None;
    for (const bool takes_words : {true, false}) {
        needs.takes_words = takes_words;
        needs.encode = [&](const Records& records, Reading& reading) {
            takes_words ? encode_tagged_words(records, reading)
                        : encode_answer_spans(records, std::nullopt, reading);
        };
        attempt([&] { read_dataset(data.path(), DataUse::Training, options, needs); });
    }
}

/// For training with a split, and then to be continued.
void read_series(std::string_view file) {
    const MemoryFile table(file);
    const SeriesRequest request{.window = 2, .output_for = [](const FieldSpec&) { return Extents{2}; }};
    DataNeeds needs{{{"x", DType::F32, {2, FieldSpec::any}}}, DataNeeds::Labels::Numbers};
    needs.encode = [&](const Records& records, Reading& reading) {
        encode_series(FlatRecords(records), request, reading);
    };
    DataOptions options;
    options.validation_split = 0.25;
    const Dataset data = read_dataset(table.path(), DataUse::Training, options, needs);
    gather_batch(data, needs);
    options.preprocessing = data.preprocessing();
    needs.labels = DataNeeds::Labels::None;
    gather_batch(read_dataset(table.path(), DataUse::HeldOut, options, needs), needs);
}

/// At its own rate, since the resampler is a plugin.
void read_sound(std::string_view file) {
    const MemoryFile sound(file);
    decode_sound(sound.path(), inspect_sound(sound.path()).rate, 1 << 14);
}

void read_alphabet(std::string_view file) {
    const Alphabet alphabet = Alphabet::read(MemoryFile(file).path());
    for (const bool is_speech : {true, false})
        attempt([&] { alphabet.decode_path(alphabet.encode(file.substr(file.size() / 2), is_speech)); });
}

/// As a picture and as a mask. A few bytes can hold a blank image that is slow, and tells nothing new.
void read_image(std::string_view file) {
    constexpr int64_t quick_pixels = 1 << 20;
    const std::span bytes = std::as_bytes(std::span(file));
    const ImageSize size = inspect_image(bytes).size;
    if (size.height * size.width > quick_pixels) return;
    attempt([&] { decode_image(bytes, {.at_least = {4, 4}, .grey = file.size() % 2 == 0}); });
    Mask::decode(bytes);
}

void read_boxes(std::string_view file) {
    attempt([&] { parse_yolo_labels(file); });
    attempt([&] { YoloConfig::parse(file); });
    CocoFile::parse(file);
}

void read_tokenizer(std::string_view file) {
    const Tokenizer tokenizer = Tokenizer::parse(file);
    constexpr std::string_view text = " The baker's <s>ovens,  [MASK] 1234 Größe 面包 e\u0301 🥖\r\n";
    const Tokenizer::Ids ids = tokenizer.encode(text);
    attempt([&] { tokenizer.tokens(text, std::array{Tokenizer::Span{10, 26}}); });
    attempt([&] { tokenizer.decode(ids); });
    attempt([&] { tokenizer.frame(ids, std::nullopt, 8); });
    attempt([&] { tokenizer.frame(ids, tokenizer.encode(""), 12); });
    tokenizer.opening();
    tokenizer.padding_id();
    tokenizer.end_id();
}

/// The first line stands for tokenizer_config.json.
void read_vocabulary(std::string_view file) {
    std::string buffer;
    const std::string_view text = decode_text(file, "", buffer);
    const auto config = nlohmann::json::parse(text.substr(0, text.find('\n')), nullptr, false);
    read_tokenizer(text::bert_tokenizer_json(text, config.is_object() ? config : nlohmann::json::object()));
}

void read_chat_template(std::string_view file) {
    static const Tokenizer tokenizer = Tokenizer::parse(small_tokenizer);
    const ChatTemplate chat({std::string(file), "", {{"eos_token", "</s>"}}}, tokenizer, 2);
    const std::string calls =
        R"({"tool_calls": [{"function": {"name": "a", "arguments": {"b": [1.5, null]}}}]})";
    attempt([&] { chat.prompt({{{"system", "a"}, {"user", " Größe </s>\n"}}}); });
    attempt([&] {
        chat.encode({{{"user", "a"}, {"assistant", "red"}, {"user", "a"}, {"assistant", "aa"}}}, 64);
    });
    chat.encode({{{"user", "a"}, {"assistant", "", calls, true}, {"tool", "red"}}, R"([{"name": "a"}])"}, 8);
}

void read_ort_file(std::string_view file) {
    const OrtCheckpoint checkpoint = read_ort_checkpoint(MemoryFile(file).path());
    for (const Arrays* arrays : {&checkpoint.weights, &checkpoint.first_moments, &checkpoint.second_moments})
        read_elements(*arrays);
}

/// A changed file hardly ever passes its checksum, so a sample that is JSON stands for the manifest within.
void read_checkpoint(std::string_view file) {
    if (file.starts_with("{\"")) {
        Manifest::parse(Manifest::parse(std::string(file)).serialize());
    } else {
        read_elements(Checkpoint::open(MemoryFile(file).path()).tensors);
    }
}

}  // namespace

void attempt(const std::function<void()>& use) {
    try {
        use();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a pass
    }
}

const std::map<std::string, Reader, std::less<>>& readers() {
    static const std::map<std::string, Reader, std::less<>> all{
        {"onnx", read_model},
        {"onnx-import", import_model},
        {"numpy", read_arrays},
        {"idx", read_idx_file},
        {"table", read_table},
        {"series", read_series},
        {"sound", read_sound},
        {"alphabet", read_alphabet},
        {"marked-text", read_marked_text},
        {"image", read_image},
        {"boxes", read_boxes},
        {"tokenizer", read_tokenizer},
        {"vocabulary", read_vocabulary},
        {"chat-template", read_chat_template},
        {"safetensors", read_safetensors_file},
        {"ort-checkpoint", read_ort_file},
        {"checkpoint", read_checkpoint},
    };
    return all;
}

}  // namespace ortrain::fuzz
