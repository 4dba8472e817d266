#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/token.h"

namespace ortrain {

/// Text to token ids and back, as Hugging Face's `tokenizers` gives them for the same tokenizer.json. Copies
/// are cheap, and threads may share one.
class Tokenizer {
public:
    using Ids = std::vector<int32_t>;
    using Span = text::Span;
    using Token = text::Token;

    struct Encoding {
        Ids ids;
        Ids type_ids;
    };

    /// From the text of a tokenizer.json. A part that ortrain lacks is Unsupported, by name. The file's own
    /// padding and truncation are not applied.
    static Tokenizer parse(std::string_view json);

    /// Without the tokens that frame an input. Text that is not UTF-8 is an Error.
    /// One that `continues` after a special token gets no mark that only an input's start would.
    Ids encode(std::string_view text, bool continues = false) const;

    /// The same tokens, each with its span of `text`. Those of one character share its span. Where the file
    /// says `trim_offsets`, spans leave out the spaces at their ends, and so may be empty. No special token
    /// is seen where it would overlap one of `literal`, which are sorted and disjoint.
    std::vector<Token> tokens(std::string_view text, std::span<const Span> literal = {}) const;

    /// A word of a text that is already split, as it would be within that text. It is literal.
    Ids encode_word(std::string_view word) const;

    /// Leaves out special tokens, and ids that have no token. Bytes that are not UTF-8 become U+FFFD.
    std::string decode(std::span<const int32_t> ids) const;

    /// One text or a pair between the file's special tokens, cut to `most` tokens in all, the longer first.
    Encoding frame(Ids first, std::optional<Ids> second, int64_t most) const;

    /// Where frame() puts what it keeps of texts of so many tokens.
    std::array<Span, 2> places(size_t first, std::optional<size_t> second, int64_t most) const;

    /// The special tokens that frame() puts before a lone text.
    Ids opening() const;

    std::optional<int32_t> id_of(std::string_view token) const;

    /// The file's padding token or a usually named one, and likewise what ends a text.
    std::optional<int32_t> padding_id() const;
    std::optional<int32_t> end_id() const;

    /// Above every id.
    int64_t size() const;

private:
    struct Parts;
    explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

    std::shared_ptr<const Parts> parts_;
};

}  // namespace ortrain
