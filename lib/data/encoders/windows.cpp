#include "data/encoders/windows.h"

#include "formats/hash.h"

namespace ortrain {

size_t Windows::room(bool for_a_pair) const {
    const auto second = for_a_pair ? std::optional(Tokenizer::Ids()) : std::nullopt;
    const int64_t room = max_length() - std::ssize(tokenizer().frame({}, second, max_length()).ids);
    if (room > (for_a_pair ? 1 : 0)) return room;
    throw bad_input("a length of {} leaves no room beside the special tokens; raise --max-length",
                    max_length());
}

void Windows::begin_record(int64_t line) {
    ++records_;
    line_ = line;
}

void Windows::add(const Tokenizer::Encoding& window, std::span<const int32_t> marks) {
    if (window.ids.empty()) throw bad_input("the text has no tokens; fill it in, or drop the record");
    tokens_.ids.insert(tokens_.ids.end(), window.ids.begin(), window.ids.end());
    tokens_.tags.insert(tokens_.tags.end(), window.type_ids.begin(), window.type_ids.end());
    tokens_.starts.push_back(std::ssize(tokens_.ids));
    marks_.insert(marks_.end(), marks.begin(), marks.end());
    reading_.contents.lines.push_back(line_);
    reading_.contents.records.push_back(records_ - 1);
}

std::shared_ptr<const PaddedTokens> Windows::finish(std::string_view what, const std::string& field,
                                                    int32_t filler) {
    if (records_ == 0) throw bad_input("it has no {}; add some", what);
    if (tokens_.examples() > records_) {
        reading_.note("long texts are cut, so {} make {} windows of up to {} tokens; --max-length sets that",
                      counted(records_, what), tokens_.examples(), max_length());
    }
    std::shared_ptr<const PaddedTokens> padded =
        text_.add_fields(std::move(tokens_), Collector::Form::Framed);
    if (field.empty()) return padded;
    Contents& contents = reading_.contents;
    contents.lazy_hash = hash_of(marks_, contents.lazy_hash);
    contents.lazy_bytes += marks_.capacity() * sizeof(int32_t);
    auto fill = [padded, marks = std::move(marks_)](int64_t row, const Selection& /*selection*/,
                                                    std::span<int32_t> values) {
        std::copy_n(marks.begin() + padded->tokens.starts[row], values.size(), values.begin());
    };
    contents.lazy[field] = array_beside(padded, {std::move(fill), filler});
    return padded;
}

}  // namespace ortrain
