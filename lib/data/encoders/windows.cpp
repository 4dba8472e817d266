#include "data/encoders/windows.h"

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
    tokens_.add_example(window.ids, window.type_ids);
    marks_.append(marks);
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
    contents.lazy_hash = marks_.bytes().hash(contents.lazy_hash);
    contents.lazy_bytes += marks_.bytes().resident_bytes();
    auto fill = [padded, marks = std::move(marks_)](int64_t row, const Selection& /*selection*/,
                                                    std::span<int32_t> values) {
        std::ranges::copy(marks.slice(padded->tokens.start(row), padded->tokens.start(row + 1)),
                          values.begin());
    };
    contents.lazy[field] = array_beside(padded, {std::move(fill), filler});
    return padded;
}

}  // namespace ortrain
