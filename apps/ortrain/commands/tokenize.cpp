#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <fstream>
#include <iostream>
#include <limits>
#include <sstream>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "base/error.h"
#include "data/encoders/tokenizer_files.h"
#include "data/options.h"
#include "formats/encoding.h"
#include "report/json.h"
#include "text/unicode.h"

namespace ortrain::cli {
namespace {

using nlohmann::json;

struct TokenizeOptions {
    std::filesystem::path input;
    std::filesystem::path tokenizer;
    std::string encoding;
    int64_t max_length = std::numeric_limits<int64_t>::max();
    bool literal = false;
    bool offsets = false;
    bool decode = false;
    bool json_input = false;
    bool json = false;
};

Tokenizer load_tokenizer(const std::filesystem::path& path) {
    if (path.empty()) throw bad_input("tokenize needs --tokenizer, with the model's tokenizer.json");
    const std::filesystem::path file = tokenizer_file(path);
    const std::string description = tokenizer_json(file);
    try {
        return Tokenizer::parse(description);
    } catch (const Error& error) {
        throw error.within(file.string());
    }
}

std::string read_text(std::istream& input, const std::string& name, const std::string& encoding) {
    std::string bytes;
    for (std::string line; std::getline(input, line);) bytes.append(line).append(input.eof() ? "" : "\n");
    if (!input.eof()) throw bad_input("cannot read {}; check the path", name);
    try {
        std::string buffer;
        return std::string(decode_text(bytes, encoding, buffer));
    } catch (const Error& error) {
        throw error.within(name);
    }
}

/// Lines end in LF or CRLF. A CR alone ends one only in a text that has no LF.
void for_each_line(const std::string& text, const std::function<void(const std::string&)>& visit) {
    const char end = text.find('\n') == std::string::npos ? '\r' : '\n';
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line, end);) {
        if (line.ends_with('\r')) line.pop_back();
        visit(line);
    }
}

/// One text or two.
std::vector<std::string> texts_of(const std::string& line) {
    const json value = json::parse(line, nullptr, false);
    if (value.is_string()) return {value.get<std::string>()};
    if (value.is_array() && value.size() == 2 && value[0].is_string() && value[1].is_string()) return value;
    throw bad_input("it is neither a JSON string nor a pair of them; for plain text, leave out --json-input");
}

struct EncodedText {
    Tokenizer::Ids ids;
    std::vector<std::array<size_t, 2>> offsets;  ///< in characters, as Python counts
};

EncodedText encode_text(const Tokenizer& tokenizer, std::string_view text, const TokenizeOptions& options) {
    if (!options.literal && !options.offsets) return {tokenizer.encode(text)};
    std::vector<size_t> characters_before{0};
    for (const char byte : text)
        characters_before.push_back(characters_before.back() + text::starts_character(byte));
    EncodedText encoded;
    for (const auto& [id, span] :
         tokenizer.tokens(text, std::array{Tokenizer::Span{0, options.literal ? text.size() : 0}})) {
        encoded.ids.push_back(id);
        encoded.offsets.push_back({characters_before[span.begin], characters_before[span.end]});
    }
    return encoded;
}

std::string encode_line(const Tokenizer& tokenizer, const std::string& line, const TokenizeOptions& options) {
    std::vector<EncodedText> texts;
    for (const std::string& text : options.json_input ? texts_of(line) : std::vector{line})
        texts.push_back(encode_text(tokenizer, text, options));
    const Tokenizer::Encoding encoding = tokenizer.frame(
        texts[0].ids, texts.size() > 1 ? std::optional(texts[1].ids) : std::nullopt, options.max_length);
    if (!options.json) return fmt::to_string(fmt::join(encoding.ids, " "));

    std::string members = fmt::format(R"("ids": {}, "type_ids": {})", encoding.ids, encoding.type_ids);
    if (options.offsets) {
        std::vector<std::array<size_t, 2>> offsets(encoding.ids.size());
        const auto places = tokenizer.places(
            texts[0].ids.size(), texts.size() > 1 ? std::optional(texts[1].ids.size()) : std::nullopt,
            options.max_length);
        for (size_t i = 0; i < texts.size(); ++i)
            std::copy_n(texts[i].offsets.begin(), places[i].size(), offsets.begin() + places[i].begin);
        members += fmt::format(R"(, "offsets": {})", offsets);
    }
    return "{" + members + "}";
}

std::string decode_line(const Tokenizer& tokenizer, const std::string& line, const TokenizeOptions& options) {
    Tokenizer::Ids ids;
    std::istringstream words(line);
    for (std::string word; words >> word;) {
        const char* end = word.data() + word.size();
        const auto [stop, failure] = std::from_chars(word.data(), end, ids.emplace_back());
        if (stop != end || failure != std::errc() || ids.back() < 0 || ids.back() >= tokenizer.size())
            throw bad_input("{:?} is no id; give numbers below {}, with spaces between", word,
                            tokenizer.size());
    }
    const std::string text = tokenizer.decode(ids);
    return options.json ? json(text).dump(-1, ' ', true) : text;
}

void tokenize(const TokenizeOptions& options) {
    if (options.offsets && !options.json) throw bad_input("--offsets are printed only as JSON; add --json");
    if (options.decode && (options.offsets || options.literal || options.json_input))
        throw bad_input("--decode reads ids; leave out --offsets, --literal and --json-input");
    const Tokenizer tokenizer = load_tokenizer(options.tokenizer);
    const std::string name = options.input.empty() ? "stdin" : options.input.string();
    std::ifstream file(options.input, std::ios::binary);
    const std::string text = read_text(options.input.empty() ? std::cin : file, name, options.encoding);

    std::vector<std::string> results;
    int64_t number = 0;
    for_each_line(text, [&](const std::string& line) {
        ++number;
        std::string result;
        try {
            result = (options.decode ? decode_line : encode_line)(tokenizer, line, options);
        } catch (const Error& error) {
            throw error.within(fmt::format("{}, line {}", name, number));
        }
        options.json ? results.push_back(std::move(result)) : print_result(result + "\n");
    });
    if (!options.json) return;
    print_result(fmt::format("{{\"format_version\": {}, \"{}\": [\n{}\n]}}", json_format_version,
                             options.decode ? "texts" : "encodings", fmt::join(results, ",\n")));
}

}  // namespace

Command tokenize_command() {
    const auto options = std::make_shared<TokenizeOptions>();
    Command command{.name = "tokenize",
                    .summary = "Print the token ids of each line of text",
                    .example = "ortrain tokenize lines.txt --tokenizer tokenizer.json",
                    .run = [options] { tokenize(*options); }};
    command.options.add(
        "General",
        {single("TEXT", "", "A file with one text on each line. Default: stdin", options->input, any_text),
         single("--tokenizer", "FILE", "The model's tokenizer.json or vocab.txt, or their folder",
                options->tokenizer, any_text),
         encoding_option(options->encoding),
         single("--max-length", "N", "Cut each to this many tokens, special ones included",
                options->max_length, positive_integer),
         toggle("--literal", "A special token that a text spells stays text", options->literal),
         toggle("--offsets", "With --json, give each token's place in its text too", options->offsets),
         toggle("--decode", "Each line is ids, and their text is printed", options->decode),
         toggle("--json-input", "Each line is a JSON string, or a pair of them", options->json_input),
         json_flag(options->json)});
    return command;
}

}  // namespace ortrain::cli
