#pragma once

#include "data/reading.h"

namespace ortrain {

/// The classes as --classes, the training data or else the model names them. None where nothing does.
ClassNames known_classes(const Reading& reading);

/// For a model that tells how many classes it has only once its input is settled.
void set_class_count(int64_t count, Reading& reading);

/// Whether two known classes are numbers other than 0 and 1. After training on 1 and 2, a 1 is the first.
bool has_numbers_for_classes(const Reading& reading);

/// The class number of each distinct label, by the known classes or else by settling them. `place_of` says
/// where the label at a position was first seen, for messages.
std::vector<int64_t> number_classes(std::span<const std::string> labels,
                                    const std::function<std::string(size_t)>& place_of, Reading& reading);

/// "0", "1", and so on.
std::vector<std::string> class_numerals(int64_t count);

/// Finds classes by name. Names may repeat, and list synonyms as ImageNet's "tench, Tinca tinca" does.
class ClassIndex {
public:
    explicit ClassIndex(std::span<const std::string> names);

    /// The one class that has the label as its name, as another spelling of that, or as a synonym.
    std::optional<int64_t> find(const std::string& label) const;

private:
    using Index = std::multimap<std::string, int64_t>;

    Index names_;
    Index spellings_;
    Index synonyms_;
};

}  // namespace ortrain
