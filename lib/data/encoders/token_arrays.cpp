#include "data/encoders/token_arrays.h"

#include <numeric>

#include "formats/elements.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

enum class Role { Ids, Mask, Types, Positions, Zeros, Labels };

constexpr int32_t ignored_label = -100;

Role role_of(const FieldSpec& input) {
    const auto has = [&](std::string_view part) { return input.name.find(part) != std::string::npos; };
    if (has("mask")) return Role::Mask;
    if (has("type") || has("segment")) return Role::Types;
    return has("position") ? Role::Positions : Role::Ids;
}

Error beyond_vocabulary(int64_t id, int64_t count, std::string_view what) {
    return bad_input(
        "the tokenizer gives the id {}, but the model has {} {}; use the model's own tokenizer.json", id,
        count, what);
}

/// The arrays that have a number for each token.
class PerToken : public LazyArray {
public:
    PerToken(std::shared_ptr<const PaddedTokens> tokens, int32_t filler)
        : padded(std::move(tokens)), filler_(filler) {}

    int64_t examples() const final { return padded->tokens.examples(); }
    Extents shape() const final { return {padded->longest}; }
    std::vector<RaggedAxis> ragged_axes() const final { return padded->ragged_axes(); }

    void write(int64_t row, const Selection& selection, DType dtype, std::byte* to) const final {
        const int64_t length = padded->length_for(selection);
        ensure(padded->tokens.length(row) <= length, "an example fits its batch");
        std::vector<int32_t> values(length, filler_);
        fill(row, selection, values);
        convert_elements({DType::I32, reinterpret_cast<const std::byte*>(values.data()), length, 1}, dtype,
                         to);
    }

protected:
    /// The values include the padding.
    virtual void fill(int64_t row, const Selection& selection, std::span<int32_t> values) const = 0;

    std::shared_ptr<const PaddedTokens> padded;

private:
    int32_t filler_;
};

class TokenArray final : public PerToken {
public:
    TokenArray(const std::shared_ptr<const PaddedTokens>& tokens, Role role)
        : PerToken(tokens, role == Role::Ids      ? tokens->padding
                           : role == Role::Labels ? ignored_label
                                                  : 0),
          role_(role) {}

    void check_range(int64_t count, std::string_view what) const override {
        const int64_t largest = largest_value();
        if (largest < count) return;
        if (role_ == Role::Positions)
            throw bad_input("the model has {} positions; add --max-length {}", count, count);
        if (role_ == Role::Types)
            throw bad_input("the model has too few token types for a pair; name one --text-column");
        throw beyond_vocabulary(largest, count, what);
    }

private:
    void fill(int64_t row, const Selection& /*selection*/, std::span<int32_t> values) const override {
        const Tokens& tokens = padded->tokens;
        switch (role_) {
            case Role::Ids: std::ranges::copy(tokens.ids(row), values.begin()); break;
            case Role::Mask: std::fill_n(values.begin(), tokens.length(row), 1); break;
            case Role::Types: std::ranges::copy(tokens.tags(row), values.begin()); break;
            case Role::Positions: std::iota(values.begin(), values.end(), 0); break;
            case Role::Zeros: break;
            case Role::Labels:
                std::ranges::transform(tokens.ids(row), tokens.tags(row), values.begin(),
                                       [](int32_t id, uint8_t tag) { return tag != 0 ? id : ignored_label; });
        }
    }

    int64_t largest_value() const {
        switch (role_) {
            case Role::Ids: return std::max(padded->tokens.largest_id(), padded->padding);
            case Role::Mask: return 1;
            case Role::Types: return padded->tokens.largest_tag();
            case Role::Positions: return padded->longest - 1;
            case Role::Labels: return padded->tokens.largest_tagged_id();
            default: return 0;
        }
    }

    Role role_;
};

class FilledArray final : public PerToken {
public:
    FilledArray(std::shared_ptr<const PaddedTokens> tokens, TokenValues values)
        : PerToken(std::move(tokens), values.filler), values_(std::move(values)) {}

    bool is_random() const override { return values_.is_random; }

    void check_range(int64_t count, std::string_view what) const override {
        if (values_.largest_id >= count) throw beyond_vocabulary(values_.largest_id, count, what);
    }

private:
    void fill(int64_t row, const Selection& selection, std::span<int32_t> values) const override {
        values_.fill(row, selection, values.first(padded->tokens.length(row)));
    }

    TokenValues values_;
};

}  // namespace

void Tokens::append(std::span<const int32_t> ids, std::span<const int32_t> tags) {
    ensure(ids.size() == tags.size(), "each token has a tag");
    for (size_t at = 0; at < ids.size(); ++at) {
        largest_id_ = std::max(largest_id_, ids[at]);
        largest_tag_ = std::max(largest_tag_, tags[at]);
        if (tags[at] != 0) largest_tagged_id_ = std::max(largest_tagged_id_, ids[at]);
    }
    ids_.append(ids);
    tags_.append(std::vector<uint8_t>(tags.begin(), tags.end()));
}

void Tokens::account_in(Contents& contents) const {
    contents.lazy_hash = ids_.bytes().hash(tags_.bytes().hash(hash_of(starts_, contents.lazy_hash)));
    const int64_t bytes = ids_.bytes().resident_bytes() + tags_.bytes().resident_bytes() +
                          std::ssize(starts_) * sizeof(int64_t);
    contents.lazy_bytes += bytes;
    contents.loading_bytes += bytes;  // a vector is copied as it grows
}

std::vector<int32_t> Tokens::lengths() const {
    std::vector<int32_t> lengths(examples());
    for (int64_t row = 0; row < examples(); ++row) lengths[row] = static_cast<int32_t>(length(row));
    return lengths;
}

std::vector<RaggedAxis> PaddedTokens::ragged_axes() const {
    if (!ragged_length) return {};
    return {{0, *ragged_length}};
}

int64_t PaddedTokens::length_for(const Selection& selection) const {
    return ragged_length && !selection.lengths.empty() ? selection.lengths[*ragged_length] : longest;
}

std::optional<int64_t> fixed_length(const Reading& reading) {
    std::optional<int64_t> length;
    int64_t takers = 0;
    for (const FieldSpec& input : reading.inputs()) {
        const bool ids = role_of(input) == Role::Ids;
        if (input.shape.size() != 1 || (ids && (!is_integer(input.dtype) || ++takers > 1))) {
            throw bad_input(
                "text gives ids, a mask, token types and positions, but the model also takes '{}', of {} {}; "
                "export it with those alone, or drop --tokenizer",
                input.name, input.dtype, format_wanted(input.shape));
        }
        if (input.shape.front() != FieldSpec::any) length = input.shape.front();
    }
    if (takers == 0) throw bad_input("the model has no input for token ids; drop --tokenizer");
    return length;
}

std::shared_ptr<const LazyArray> array_beside(std::shared_ptr<const PaddedTokens> padded,
                                              TokenValues values) {
    return std::make_shared<FilledArray>(std::move(padded), std::move(values));
}

std::string ids_input(const Reading& reading) {
    const std::vector<FieldSpec> inputs = reading.inputs();
    return std::ranges::find(inputs, Role::Ids, role_of)->name;
}

bool takes_mask(const Reading& reading) {
    return std::ranges::count(reading.inputs(), Role::Mask, role_of) > 0;
}

void add_token_arrays(const std::shared_ptr<const PaddedTokens>& padded, const std::string& prefix,
                      Reading& reading) {
    Contents& contents = reading.contents;
    padded->tokens.account_in(contents);
    for (const FieldSpec& input : reading.inputs()) {
        const Role role = role_of(input);
        contents.lazy[prefix + input.name] = std::make_shared<TokenArray>(
            padded, padded->has_scores && role == Role::Types ? Role::Zeros : role);
    }
    if (padded->has_scores)
        contents.lazy[prefix + "labels"] = std::make_shared<TokenArray>(padded, Role::Labels);
}

}  // namespace ortrain
