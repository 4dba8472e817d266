#pragma once

#include "data/records.h"

namespace ortrain {

/// CoNLL's layout: a line for each word, with its fields between tabs or spaces, and a blank line after each
/// sentence. A row is a sentence, and each column a list. They are named 1, 2 and so on, and "tokens" and
/// "tags" repeat two of them. The text must outlive it.
class ConllRecords : public Records {
public:
    explicit ConllRecords(std::string_view text);

    /// Whether it starts as such a file does, rather than with a sentence on each line.
    static bool fits(std::string_view text);

private:
    using Fields = std::vector<std::string_view>;

    void read_rows(const Sink& sink) const override;
    void split(std::string_view line, Fields& fields) const;
    bool is_comment(std::string_view line, const Fields& fields) const;

    std::string_view text_;
    bool has_tabs_ = false;
    size_t width_ = 0;
    bool is_numbered_ = false;
    bool is_conllu_ = false;
    std::vector<size_t> field_of_column_;
};

}  // namespace ortrain
