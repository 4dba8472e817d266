#include "apps/ortrain/console.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <set>

#include "base/error.h"

namespace ortrain::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

std::atomic<bool> status_shown = false;
bool only_errors = false;

bool steers_terminal(int32_t letter) {
    const bool turns_text = (letter >= 0x202A && letter <= 0x202E) || (letter >= 0x2066 && letter <= 0x2069);
    return turns_text ||
           (utf8proc_category(letter) == UTF8PROC_CATEGORY_CC && letter != '\n' && letter != '\t');
}

/// Names come from strangers' files, so control codes, and bytes that are no UTF-8, are spelt out.
std::string harmless(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        int32_t letter = 0;
        const auto size =
            utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &letter);
        const std::string_view bytes = text.substr(0, size > 0 ? size : 1);
        if (size > 0 && !steers_terminal(letter)) {
            shown += bytes;
        } else {
            for (const uint8_t byte : bytes) shown += fmt::format("\\x{:02x}", byte);
        }
        text.remove_prefix(bytes.size());
    }
    return shown;
}

void clear_status() {
    if (status_shown.exchange(false)) std::fwrite(erase_line.data(), 1, erase_line.size(), stderr);
}

spdlog::logger make_logger(const std::string& pattern) {
    spdlog::logger logger("ortrain", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    logger.set_pattern(pattern);
    return logger;
}

void print(spdlog::level::level_enum level, std::string_view text) {
    static spdlog::logger plain = make_logger("%v");
    static spdlog::logger labelled = make_logger("%^%l:%$ %v");
    if (only_errors && level != spdlog::level::err) return;
    clear_status();
    (level == spdlog::level::info ? plain : labelled).log(level, spdlog::string_view_t(harmless(text)));
}

}  // namespace

void print_only_errors() { only_errors = true; }

void print_result(std::string_view text) {
    print_piece(text);
    if (!text.ends_with('\n')) print_piece("\n");
}

void print_piece(std::string_view text) {
    if (only_errors) return;
    clear_status();
    std::fputs(harmless(text).c_str(), stdout);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
    if (errno == EPIPE) {  // as `| head` expects of any program
        std::signal(SIGPIPE, SIG_DFL);
        std::raise(SIGPIPE);
    }
    throw over_limit("cannot write the result: {}; send it elsewhere", std::strerror(errno));
}

void print_note(std::string_view text) { print(spdlog::level::info, text); }
void print_warning(std::string_view text) { print(spdlog::level::warn, text); }
void print_error(std::string_view text) { print(spdlog::level::err, text); }

Log console_log() {
    const auto once = [](void (*print)(std::string_view)) {
        return [print, said = std::make_shared<std::set<std::string>>()](const std::string& sentence) {
            if (said->insert(sentence).second) print(sentence);
        };
    };
    return {once(print_note), once(print_warning)};
}

int terminal_width() {
    const char* kind = std::getenv("TERM");
    if (only_errors || isatty(STDERR_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb"))
        return 0;
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void show_status(std::string_view text) {
    std::fputs(fmt::format("{}{}", erase_line, text).c_str(), stderr);
    status_shown = true;
}

std::string format_table(std::string_view alignments, const std::vector<std::vector<std::string>>& rows) {
    std::vector<size_t> widths(alignments.size());
    for (const auto& row : rows) {
        for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (size_t i = 0; i < row.size(); ++i) {
            const std::string padding(widths[i] - row[i].size(), ' ');
            line += "  " + (alignments[i] == '<' ? row[i] + padding : padding + row[i]);
        }
        text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
    return text;
}

}  // namespace ortrain::cli
