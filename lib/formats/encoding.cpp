#include "formats/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "base/error.h"
#include "base/page_window.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8_mark = "\uFEFF";
constexpr std::string_view usual_encodings = "windows-1252, cp932, gbk or utf-16le";

int64_t line_after(std::string_view text) { return 1 + std::ranges::count(text, '\n'); }

Error not_in(std::string_view encoding, std::string_view before) {
    return bad_input(
        "line {}: the text is not {}; mend that line, or name the file's encoding with --encoding, such as "
        "{}",
        line_after(before), encoding, usual_encodings);
}

std::string to_utf8(std::string_view bytes, const std::string& encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<intptr_t>(converter) == -1)
        throw bad_input("--encoding {} is unknown; give a name that iconv has, such as {}", encoding,
                        usual_encodings);
    const std::unique_ptr<void, decltype(&iconv_close)> closer(converter, iconv_close);

    std::string text;
    std::array<char, 1 << 14> piece{};
    char* from = const_cast<char*>(bytes.data());
    size_t unread = bytes.size();
    for (bool flushing = false; !flushing;) {
        flushing = unread == 0;  // a letter may be held back, in case an accent follows
        char* to = piece.data();
        size_t room = piece.size();
        const bool stopped = iconv(converter, flushing ? nullptr : &from, &unread, &to, &room) == SIZE_MAX;
        const bool broken = stopped && errno != E2BIG;
        text.append(piece.data(), to);
        if (broken) throw not_in(encoding, text);
    }
    return text;
}

void check_utf8(std::string_view text) {
    PageWindow window(text);
    for (size_t start = 0, end = 0; start < text.size(); start = end) {
        end = std::min<size_t>(start + PageWindow::step_bytes, text.size());
        while (end < text.size() && !text::starts_character(text[end])) ++end;
        const size_t at = text::first_invalid_byte(text.substr(start, end - start));
        if (at != std::string_view::npos) throw not_in("UTF-8", text.substr(0, start + at));
        window.move_to(text.substr(end));
    }
}

}  // namespace

std::string encoding_of(std::string_view bytes, const std::string& given) {
    if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
    return bytes.starts_with(utf8_mark) ? "" : given;
}

std::string_view decode_text(std::string_view bytes, const std::string& encoding, std::string& buffer) {
    std::string_view text = bytes;
    if (const std::string from = encoding_of(bytes, encoding); !from.empty())
        text = buffer = to_utf8(bytes, from);
    while (text.starts_with(utf8_mark)) text.remove_prefix(utf8_mark.size());
    check_utf8(text);
    return text;
}

}  // namespace ortrain
