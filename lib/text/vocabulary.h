#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "text/token.h"

namespace ortrain::text {

using Id = int32_t;
using Ids = std::vector<Id>;
using Tokens = std::vector<Token>;

class Vocabulary {
public:
    Vocabulary() = default;
    Vocabulary(Vocabulary&&) = default;  // and no copies, since spellings_ looks into ids_

    void add(std::string token, Id id) {
        longest_ = std::max(longest_, token.size());
        bound_ = std::max(bound_, int64_t{id} + 1);
        spellings_[id] = ids_.insert_or_assign(std::move(token), id).first->first;
    }

    std::optional<Id> find(std::string_view token) const {
        const auto found = ids_.find(token);
        return found == ids_.end() ? std::nullopt : std::optional(found->second);
    }

    /// For a token that the file itself refers to.
    Id at(std::string_view token) const {
        if (const std::optional<Id> id = find(token)) return *id;
        throw bad_input("the tokenizer needs {:?}, which its vocabulary lacks; save it again", token);
    }

    std::optional<std::string_view> spelling(Id id) const {
        const auto found = spellings_.find(id);
        return found == spellings_.end() ? std::nullopt : std::optional(found->second);
    }

    /// The tokens <0xC3><0xA9> and so on, or none if any is lacking.
    Ids bytes_of(std::string_view text) const {
        Ids ids;
        for (const unsigned char byte : text) {
            const std::optional<Id> id = find(fmt::format("<0x{:02X}>", byte));
            if (!id) return {};
            ids.push_back(*id);
        }
        return ids;
    }

    auto begin() const { return ids_.begin(); }
    auto end() const { return ids_.end(); }

    int64_t bound() const { return bound_; }     ///< above every id
    size_t longest() const { return longest_; }  ///< in bytes

private:
    struct Hash : std::hash<std::string_view> {
        using is_transparent = void;
    };

    std::unordered_map<std::string, Id, Hash, std::equal_to<>> ids_;
    std::unordered_map<Id, std::string_view> spellings_;
    int64_t bound_ = 0;
    size_t longest_ = 0;
};

/// Appends the tokens of one word, which is not empty. Their spans are within it.
using WordModel = std::function<void(std::string_view word, Tokens& tokens)>;

}  // namespace ortrain::text
