#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace ortrain {

/// Python writes NaN and Infinity, which JSON lacks. This puts null for such words, outside of strings.
std::string with_null_for(std::initializer_list<std::string_view> words, std::string_view text);

}  // namespace ortrain
