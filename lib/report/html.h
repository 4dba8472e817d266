#pragma once

#include <string>
#include <string_view>

/// What ortrain's pages share.
namespace ortrain::html {

/// Users' text stays text, whatever it holds, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

/// A whole page, which may run no script and fetch nothing. `title` is text, and `body` is markup. `style`
/// adds to the rules that all pages have.
std::string page(std::string_view title, std::string_view style, std::string_view body);

/// One entry of a legend: a square in the colour --c of its class, and then the markup.
std::string key(std::string_view css_class, std::string_view label);

}  // namespace ortrain::html
