#include "data/encoders/windows.h"

#include "formats/elements.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

/// A number for each token, padded as the tokens are.
class Marks final : public LazyArray {
public:
    Marks(std::shared_ptr<const PaddedTokens> padded, std::vector<int32_t> marks, int32_t filler)
        : padded_(std::move(padded)), marks_(std::move(marks)), filler_(filler) {}

    int64_t examples() const override { return padded_->tokens.examples(); }
    Extents shape() const override { return {padded_->longest}; }
    std::vector<RaggedAxis> ragged_axes() const override { return padded_->ragged_axes(); }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const override {
        std::vector<int32_t> values(padded_->length_for(selection), filler_);
        std::copy_n(marks_.begin() + padded_->tokens.starts[row], padded_->tokens.length(row),
                    values.begin());
        convert_elements(
            {DType::I32, reinterpret_cast<const std::byte*>(values.data()), std::ssize(values), 1}, dtype,
            to);
    }

private:
    std::shared_ptr<const PaddedTokens> padded_;
    std::vector<int32_t> marks_;
    int32_t filler_;
};

}  // namespace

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

void Windows::finish(std::string_view what, const std::string& field, int32_t filler) {
    if (records_ == 0) throw bad_input("it has no {}; add some", what);
    if (tokens_.examples() > records_) {
        reading_.note("long texts are cut, so {} make {} windows of up to {} tokens; --max-length sets that",
                      counted(records_, what), tokens_.examples(), max_length());
    }
    const std::shared_ptr<const PaddedTokens> padded = text_.add_framed(std::move(tokens_));
    if (field.empty()) return;
    Contents& contents = reading_.contents;
    contents.lazy_hash = hash_of(marks_, contents.lazy_hash);
    contents.lazy_bytes += marks_.capacity() * sizeof(int32_t);
    contents.lazy[field] = std::make_shared<Marks>(padded, std::move(marks_), filler);
}

}  // namespace ortrain
