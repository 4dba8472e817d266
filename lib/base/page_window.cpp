#include "base/page_window.h"

#include "base/files.h"

namespace ortrain {

void PageWindow::evict_before(std::string_view rest) {
    evict_pages(std::as_bytes(std::span(held_).first(held_.size() - rest.size())));
    held_ = rest;
}

size_t find_through_window(std::string_view text, char letter) {
    PageWindow window(text);
    for (size_t start = 0; start < text.size(); start += PageWindow::step_bytes) {
        window.move_to(text.substr(start));
        const size_t found = text.substr(0, start + PageWindow::step_bytes).find(letter, start);
        if (found != std::string_view::npos) return found;
    }
    return std::string_view::npos;
}

}  // namespace ortrain
