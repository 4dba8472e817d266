#pragma once

#include "text/unicode.h"

namespace ortrain {

/// With one spelling for each accent, and U+FFFD for what is not UTF-8.
inline std::string in_normal_form(std::string_view bytes, text::NormalForm form) {
    std::string result;
    for (const text::Edit edit : text::normalized(text::with_replacement_characters(bytes), form))
        text::append(result, edit.character);
    return result;
}

}  // namespace ortrain
