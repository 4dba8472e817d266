#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ortrain::jinja {

struct Token {
    enum class Kind : unsigned char {
        Text,    ///< between the tags
        Symbol,  ///< an operator, a bracket, or one of {{ }} {% %}
        Name,
        String,  ///< with its escapes resolved
        Integer,
        Float,
        End,
    };

    Kind kind;
    std::string text;
    int line;
};

/// With trim_blocks and lstrip_blocks, as transformers sets them. The last token is End. An Error names the
/// line.
std::vector<Token> tokenize(std::string_view source);

}  // namespace ortrain::jinja
