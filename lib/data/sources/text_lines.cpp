#include "data/sources/text_lines.h"

#include <algorithm>

#include "base/page_window.h"
#include "data/words.h"

namespace ortrain {

TextLines::TextLines(std::string_view text) : Records(Traits{}), text_(text) { add_column("text"); }

void TextLines::read_rows(const Sink& sink) const {
    const char end = line_end_of(text_);
    std::string_view rest = text_;
    PageWindow window(text_);
    for (int64_t line = 1; !rest.empty(); ++line) {
        window.move_to(rest);
        const size_t size = std::min(rest.find(end), rest.size() - 1) + 1;
        const Cell cell{Kind::Text, trimmed(rest.substr(0, size))};
        if (!cell.text.empty()) sink(line, {&cell, 1});
        rest.remove_prefix(size);
    }
}

char line_end_of(std::string_view text) {
    return find_through_window(text, '\n') == std::string_view::npos ? '\r' : '\n';
}

}  // namespace ortrain
