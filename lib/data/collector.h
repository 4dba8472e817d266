#pragma once

#include "data/chat.h"
#include "data/token_arrays.h"

namespace ortrain {

/// Makes examples of records, tokenising a megabyte of them at a time on every thread.
class Collector {
public:
    enum class Form {
        Framed,  ///< one example: a text or a pair, between the tokenizer's special tokens
        Joined,  ///< one example, of which some passages are scored
        Packed,  ///< a part of one stream, which is cut into examples
    };

    Collector(Form form, Reading& reading);

    const Tokenizer& tokenizer() const { return tokenizer_; }

    /// A record that `continues` the last one does not open as a text does.
    void add(int64_t line, std::vector<Passage> passages, bool continues = false);

    void finish();

private:
    struct Record {
        int64_t line;
        std::vector<Passage> passages;
        bool continues;
        Tokenizer::Encoding encoding;  ///< for a language model, its types say which tokens are scored
        bool cut = false;
    };

    void flush();
    void frame(Record& record) const;
    void append(std::span<const Passage> passages, bool continues, Tokenizer::Encoding& encoding) const;
    void join(Record& record) const;
    void keep(const Record& record);
    void cut_stream();
    std::optional<int64_t> settle_length();

    Form form_;
    Reading& reading_;
    std::optional<int64_t> fixed_;
    Tokenizer tokenizer_;
    int64_t most_;
    Tokenizer::Ids opening_;
    std::optional<int32_t> end_;

    std::vector<Record> waiting_;
    size_t waiting_bytes_ = 0;
    size_t largest_wait_ = 0;

    Tokens tokens_;
    int64_t cut_ = 0;
    int64_t unscored_ = 0;
    int64_t first_unscored_ = 0;
};

}  // namespace ortrain
