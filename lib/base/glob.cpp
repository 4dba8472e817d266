#include "base/glob.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <tuple>

namespace ortrain {
namespace {

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// The fewest edits that make the pattern match some part of the name, whatever the case.
size_t edits_to_match(std::string_view pattern, std::string_view name) {
    std::vector<size_t> row(name.size() + 1, 0);  // by where in the name the match ends
    for (const char wanted : pattern) {
        if (wanted == '*') {
            std::partial_sum(row.begin(), row.end(), row.begin(), std::ranges::min);
            continue;
        }
        size_t diagonal = row[0]++;
        for (size_t i = 1; i < row.size(); ++i) {
            const size_t replaced = diagonal + (wanted == '?' || same_letter(wanted, name[i - 1]) ? 0 : 1);
            diagonal = row[i];
            row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
        }
    }
    return std::ranges::min(row);
}

}  // namespace

bool matches_glob(std::string_view pattern, std::string_view name) {
    // Only the latest star ever needs to take more text, so one place to go back to is enough.
    size_t after_star = std::string_view::npos;
    size_t star_took_until = 0;
    size_t p = 0;
    for (size_t n = 0; n < name.size();) {
        if (p < pattern.size() && pattern[p] == '*') {
            after_star = ++p;
            star_took_until = n;
        } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == name[n])) {
            ++p;
            ++n;
        } else if (after_star != std::string_view::npos) {
            p = after_star;
            n = ++star_took_until;
        } else {
            return false;
        }
    }
    return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
    return std::ranges::equal(a, b, same_letter);
}

std::vector<std::string> near_names(std::string_view name, const std::vector<std::string>& candidates) {
    constexpr size_t most = 3;
    const size_t letters = name.size() - std::ranges::count(name, '*');
    std::vector<std::tuple<size_t, size_t, std::string_view>> ranked;
    for (const std::string& candidate : candidates) {
        const size_t edits = edits_to_match(name, candidate);
        if (2 * edits <= letters && !candidate.empty())
            ranked.emplace_back(edits, candidate.size(), candidate);
    }
    std::ranges::sort(ranked);
    ranked.erase(std::unique(ranked.begin(), ranked.end()), ranked.end());

    std::vector<std::string> nearest;
    for (size_t i = 0; i < std::min(most, ranked.size()); ++i) nearest.emplace_back(std::get<2>(ranked[i]));
    return nearest;
}

}  // namespace ortrain
