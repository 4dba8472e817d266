#pragma once

#include "data/encoders/chat_pattern.h"
#include "data/encoders/token_arrays.h"
#include "data/records.h"

namespace ortrain {

/// Makes examples of records, tokenising a megabyte of them at a time on every thread.
class Collector {
public:
    enum class Form {
        Framed,  ///< one example: a text or a pair, between the tokenizer's special tokens
        Joined,  ///< one example, of which some passages are scored
        Packed,  ///< a part of one stream, which is cut into examples
    };

    Collector(Form form, Tokenizer tokenizer, int64_t max_length, Reading& reading);

    /// A record that `continues` the last one does not open as a text does.
    void add(const Records::Row& row, std::vector<Passage> passages, bool continues = false);

    /// For one of the form Joined that makes its own tokens, on any thread, from so many bytes of text. Their
    /// types say which are scored, as far as the length that it is given.
    using Encoder = std::function<Tokenizer::Encoding(int64_t most)>;
    void add(const Records::Row& row, size_t bytes, Encoder encoder);

    /// It also gives the examples their lines. `what` they are is for the note on those that were cut.
    Tokens finish(std::string_view what);

private:
    struct Record {
        int64_t number;
        int64_t line;
        std::vector<Passage> passages;
        bool continues;
        Tokenizer::Encoding encoding;  ///< for a language model, its types say which tokens are scored
        bool cut = false;
        Encoder encoder;  ///< in place of the passages
    };

    void flush();
    void frame(Record& record) const;
    void append(std::span<const Passage> passages, bool continues, Tokenizer::Encoding& encoding) const;
    void join(Record& record) const;
    void cut_to_length(Record& record) const;
    void keep(const Record& record);
    void cut_stream();

    Form form_;
    Reading& reading_;
    Tokenizer tokenizer_;
    int64_t most_;
    Tokenizer::Ids opening_;
    std::optional<int32_t> end_;

    std::vector<Record> waiting_;
    size_t waiting_bytes_ = 0;
    size_t largest_wait_ = 0;

    Tokens tokens_;
    std::vector<int64_t> lines_;
    int64_t cut_ = 0;
    int64_t unscored_ = 0;
    int64_t first_unscored_ = 0;
};

}  // namespace ortrain
