#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <iostream>
#include <limits>
#include <sstream>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "base/error.h"
#include "base/files.h"
#include "data/options.h"
#include "formats/encoding.h"
#include "report/json.h"
#include "text/tokenizer.h"

namespace ortrain::cli {
namespace {

using nlohmann::json;

struct TokenizeOptions {
    std::filesystem::path input;
    std::filesystem::path tokenizer;
    std::string encoding;
    int64_t max_length = std::numeric_limits<int64_t>::max();
    bool json_input = false;
    bool json = false;
};

Tokenizer load_tokenizer(const std::filesystem::path& path) {
    if (path.empty()) throw bad_input("tokenize needs --tokenizer, with the model's tokenizer.json");
    const MappedFile file(path);
    try {
        return Tokenizer::parse(file.text());
    } catch (const Error& error) {
        throw error.within(path.string());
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

Tokenizer::Encoding encode_line(const Tokenizer& tokenizer, const std::string& line,
                                const TokenizeOptions& options) {
    const std::vector<std::string> texts = options.json_input ? texts_of(line) : std::vector{line};
    const auto second = texts.size() > 1 ? std::optional(tokenizer.encode(texts[1])) : std::nullopt;
    return tokenizer.frame(tokenizer.encode(texts[0]), second, options.max_length);
}

void tokenize(const TokenizeOptions& options) {
    const Tokenizer tokenizer = load_tokenizer(options.tokenizer);
    const std::string name = options.input.empty() ? "stdin" : options.input.string();
    std::ifstream file(options.input, std::ios::binary);
    const std::string text = read_text(options.input.empty() ? std::cin : file, name, options.encoding);

    std::vector<std::string> encodings;
    int64_t number = 0;
    for_each_line(text, [&](const std::string& line) {
        ++number;
        Tokenizer::Encoding encoding;
        try {
            encoding = encode_line(tokenizer, line, options);
        } catch (const Error& error) {
            throw error.within(fmt::format("{}, line {}", name, number));
        }
        if (options.json) {
            encodings.push_back(
                fmt::format(R"({{"ids": {}, "type_ids": {}}})", encoding.ids, encoding.type_ids));
        } else {
            print_result(fmt::format("{}\n", fmt::join(encoding.ids, " ")));
        }
    });
    if (!options.json) return;
    print_result(fmt::format("{{\"format_version\": {}, \"encodings\": [\n{}\n]}}", json_format_version,
                             fmt::join(encodings, ",\n")));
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
         single("--tokenizer", "FILE", "The model's tokenizer.json", options->tokenizer, any_text),
         encoding_option(options->encoding),
         single("--max-length", "N", "Cut each to this many tokens, special ones included",
                options->max_length, positive_integer),
         toggle("--json-input", "Each line is a JSON string, or a pair of them", options->json_input),
         json_flag(options->json)});
    return command;
}

}  // namespace ortrain::cli
