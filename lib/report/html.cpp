#include "report/html.h"

#include <fmt/format.h>

namespace ortrain::html {
namespace {

constexpr std::string_view common_style = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #222; background: #fff; margin: 24px auto; max-width: 1210px; padding: 0 16px }
h1 { font-size: 22px; margin: 0 0 6px; overflow-wrap: anywhere } p { margin: 6px 0 }
svg { width: 100% } text { font-size: 12px; fill: #555 } line { stroke: #e3e3e3 }
.key { margin-right: 16px; white-space: nowrap }
.key::before { content: ""; display: inline-block; width: 11px; height: 11px; margin-right: 5px; background: var(--c) })";

}  // namespace

std::string escaped(std::string_view text) {
    std::string markup;
    for (const char letter : text) {
        const auto code = static_cast<unsigned char>(letter);
        if (code < ' ' || code == 127) {
            markup += "&#xFFFD;";
        } else if (std::string_view("<>&\"'").find(letter) != std::string_view::npos) {
            markup += fmt::format("&#{};", code);
        } else {
            markup += letter;
        }
    }
    return markup;
}

std::string page(std::string_view title, std::string_view style, std::string_view body) {
    return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{}</title><style>{}{}</style>
{}
</html>
)",
                       escaped(title), common_style, style, body);
}

std::string key(std::string_view css_class, std::string_view label) {
    return fmt::format(R"(<span class="key {}">{}</span> )", css_class, label);
}

}  // namespace ortrain::html
