#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>

#include "base/wording.h"
#include "data/model_files.h"

namespace ortrain {

/// The symbols that the classes of a CTC model stand for. That of the blank is empty. Marks such as <unk>
/// have a class, but are neither read nor written.
class Alphabet {
public:
    explicit Alphabet(Names symbols);

    /// A symbol on each line, after the blank at 0.
    static Alphabet read(const std::filesystem::path& file);

    /// From the vocab.json of a wav2vec2 folder, if there is one.
    static std::optional<Alphabet> published(const ModelFiles& files);

    const Names& symbols() const { return symbols_; }
    int64_t blank() const { return std::ranges::find(symbols_, "") - symbols_.begin(); }

    /// Whether a model with so many classes has one for each symbol. It may lack marks at the end.
    bool suits(int64_t classes) const;

    /// The longest symbols that spell the text. A character that has none is an Error, but letter case and
    /// punctuation cannot be heard, so in speech they give way to the alphabet.
    std::vector<int64_t> encode(std::string_view given, bool is_speech) const;

    /// Leaves out numbers that are no class.
    std::string decode(std::span<const int64_t> classes) const;

    /// What a class for each frame spells, once repeats are joined and blanks dropped.
    std::string decode_path(std::vector<int64_t> path) const;

private:
    std::optional<int64_t> find(std::string_view piece, bool ignores_case) const;

    Names symbols_;
    std::map<std::string, int64_t, std::less<>> classes_;
    std::map<std::string, int64_t, std::less<>> lowered_;
    size_t longest_ = 0;  ///< in bytes
};

}  // namespace ortrain
