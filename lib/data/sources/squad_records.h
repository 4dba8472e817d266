#pragma once

#include "data/records.h"

namespace ortrain {

/// A question about a text, in any of the layouts that SQuAD is published in. It lasts for its visit.
struct SquadRecord {
    struct Answer {
        std::string_view text;
        std::string_view start;  ///< in characters, as it is spelled. Empty where it is not given
    };

    int64_t line = 0;
    std::string name;  ///< its id, or else its place
    std::string_view question;
    std::string_view context;
    std::optional<std::vector<Answer>> answers;  ///< an empty list says that the context has none
};

/// Visits the questions of flat records, or of the original's articles, paragraphs and qas. `renamed` maps
/// columns to the usual names that they stand for. Its errors and those of `visit` name the question.
void scan_squad(const Records& records, const std::map<size_t, std::string_view>& renamed,
                const std::function<void(const SquadRecord&)>& visit);

}  // namespace ortrain
