#include "text/tokenizer.h"

#include "base/testing.h"

// apps/ortrain/tests/test_tokenizer.py compares the ids with those of the `tokenizers` package.
namespace ortrain {
namespace {

using Ids = Tokenizer::Ids;

Tokenizer with(std::string_view fields) {
    return Tokenizer::parse(fmt::format(
        R"({{{} "model": {{"vocab": {{"a": 0, "b": 1, "ab": 2, "<s>": 3, "</s>": 4}}, "merges": ["a b"]}}}})",
        fields));
}

TEST_CASE("a tokenizer finds its special tokens by their usual names") {
    const Tokenizer plain = with("");
    CHECK(plain.encode("aabb") == Ids{0, 2, 1});
    CHECK(plain.opening().empty());
    CHECK(plain.end_id() == 4);
    CHECK(!plain.padding_id());
    CHECK(!plain.id_of("c"));
    CHECK(plain.size() == 5);

    const Tokenizer padded = with(R"("added_tokens": [{"id": 5, "content": "<pad>", "lstrip": false,
        "rstrip": false, "single_word": false, "normalized": false, "special": true}],)");
    CHECK(padded.padding_id() == 5);
    CHECK(padded.size() == 6);
}

TEST_CASE("a tokenizer prefers the special tokens that its file names") {
    const Tokenizer tokenizer = with(R"("padding": {"pad_id": 1},
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 3], "sep": ["<end>", 8]},)");
    CHECK(tokenizer.opening() == Ids{3});
    CHECK(tokenizer.end_id() == 8);
    CHECK(tokenizer.padding_id() == 1);
    CHECK(tokenizer.size() == 9);
}

TEST_CASE("a tokenizer sees no special token that overlaps literal text") {
    // The model knows <s> too, as T5's does.
    const Tokenizer tokenizer = Tokenizer::parse(R"({"added_tokens": [
        {"content": "<s>", "lstrip": false, "rstrip": false, "single_word": false, "normalized": false, "special": true},
        {"content": "<s>s", "lstrip": false, "rstrip": false, "single_word": false, "normalized": true, "special": true}],
        "model": {"vocab": [["<s>", 0.0], ["<", -1.0], ["s", -1.0], [">", -1.0], ["é", -1.0]]}})");
    using Tokens = std::vector<Tokenizer::Token>;
    const auto tokens = [&](std::vector<Tokenizer::Span> literal) {
        return tokenizer.tokens("<s>é<s>s", literal);
    };
    const Tokens special{{0, {0, 3}}, {4, {3, 5}}, {0, {5, 8}}, {2, {8, 9}}};
    const Tokens spelled{{0, {0, 3}}, {4, {3, 5}}, {1, {5, 6}}, {2, {6, 7}}, {3, {7, 8}}, {2, {8, 9}}};
    CHECK(tokens({}) == special);
    CHECK(tokens({{1, 1}, {3, 5}, {8, 9}}) == special);
    CHECK(tokens({{3, 9}}) == spelled);
    CHECK(tokens({{3, 6}}) == spelled);
    CHECK(tokens({{7, 8}}) == spelled);
    CHECK(tokenizer.decode(Ids{0, 4, 99, -1, 2}) == "é s");
}

TEST_CASE("a tokenizer takes only UTF-8") {
    const Tokenizer tokenizer = with("");
    for (const std::string_view text : {"a\xff", "a\xc3", "a\xc0\x80", "a\xed\xa0\x80", "a\xf4\x90\x80\x80"})
        testing::check_error([&] { tokenizer.encode(text); }, {"not UTF-8", "byte 2"});
}

}  // namespace
}  // namespace ortrain
