#include "data/python_json.h"

#include <algorithm>

namespace ortrain {

std::string with_null_for(std::initializer_list<std::string_view> words, std::string_view text) {
    std::string json;
    bool quoted = false;
    while (!text.empty()) {
        const auto* const word = std::ranges::find_if(
            words, [&](std::string_view each) { return !quoted && text.starts_with(each); });
        const std::string_view taken =
            word != words.end() ? *word : text.substr(0, text.front() == '\\' ? 2 : 1);
        quoted ^= taken == "\"";
        json += word != words.end() ? "null" : taken;
        text.remove_prefix(taken.size());
    }
    return json;
}

}  // namespace ortrain
