#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "text/unicode.h"

namespace ortrain::text {
namespace {

std::string pcre2_message(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

std::optional<Span> search(const pcre2_code* code, std::string_view text, size_t from) {
    thread_local const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr),
                                                              pcre2_match_data_free);
    // Checking the text again for each match would take quadratic time.
    const auto attempt = [&](uint32_t options) {
        return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                           options | PCRE2_NO_UTF_CHECK, data.get(), nullptr);
    };
    int status = attempt(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = attempt(PCRE2_NO_JIT);  // which uses the heap
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
        throw bad_input("the tokenizer's regular expression gave up on this text ({}); shorten it",
                        pcre2_message(status));
    }
    const size_t* offsets = pcre2_get_ovector_pointer(data.get());
    return Span{offsets[0], offsets[1]};
}

/// Rewrites an expression of Oniguruma's so that it means the same to PCRE2.
class Translator {
public:
    explicit Translator(std::string_view expression) : whole_(expression), rest_(expression) {}

    std::string run() {
        std::string result;
        while (!rest_.empty()) result += rest_[0] == '\\' ? escape() : in_class_ ? member() : element();
        return result;
    }

private:
    std::string take(size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        return std::string(taken);
    }

    Error refusal(std::string_view what) const {
        return unsupported("ortrain cannot match '{}' in the regular expression '{}'", what, whole_);
    }

    std::string member() {
        if (rest_[0] == '[' || rest_.starts_with("&&")) throw refusal(take(2));  // unions and intersections
        in_class_ = rest_[0] != ']';
        return take(1);
    }

    std::string element() {
        if (rest_.starts_with("(?")) {
            for (const std::string_view kind : {"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!", "(?i:"}) {
                if (rest_.starts_with(kind)) return take(kind.size());
            }
            throw refusal(take(3));
        }
        // To Oniguruma these are two quantifiers.
        if (rest_.starts_with("}+") || rest_.starts_with("}?")) throw refusal(take(2));
        in_class_ = rest_[0] == '[';
        return take(1);
    }

    std::string escape() {
        std::string escape = take(2);
        const auto letter = static_cast<unsigned char>(escape.back());
        if (letter == 's') return R"(\p{White_Space})";  // PCRE2's own also has U+180E
        if (letter == 'S') return R"(\P{White_Space})";
        if (letter == 'u') return fmt::format(R"(\x{{{}}})", take(4));
        if ((letter == 'p' || letter == 'P' || letter == 'x') && rest_.starts_with('{')) {
            const std::string name = take(rest_.find('}')).substr(1);
            // Given a script's bare name, PCRE2 adds the characters that it shares with others.
            const bool is_script = letter != 'x' && name.size() > 2;
            return fmt::format("{}{{{}{}{}", escape, is_script ? "sc:" : "", name, take(1));
        }
        if (std::isalnum(letter) && std::string_view("AdDfnrtz").find(letter) == std::string_view::npos)
            throw refusal(escape);
        return escape;
    }

    std::string_view whole_;
    std::string_view rest_;
    bool in_class_ = false;
};

}  // namespace

Pattern literal(std::string needle) {
    return [needle = std::move(needle)](std::string_view text, size_t from) -> std::optional<Span> {
        const size_t begin = text.find(needle, from);
        if (begin == std::string_view::npos) return std::nullopt;
        return Span{begin, begin + needle.size()};
    };
}

Pattern character_class(bool (*includes)(char32_t)) {
    return [includes](std::string_view text, size_t from) -> std::optional<Span> {
        while (from < text.size()) {
            const size_t begin = from;
            if (includes(next_character(text, from))) return Span{begin, from};
        }
        return std::nullopt;
    };
}

Pattern regex(const std::string& expression) {
    int status = 0;
    size_t offset = 0;
    const std::shared_ptr<pcre2_code> code(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &status, &offset, nullptr),
        pcre2_code_free);
    if (!code) {
        throw unsupported("ortrain cannot compile the regular expression '{}': {}", expression,
                          pcre2_message(status));
    }
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // without it the matches are the same, only slower
    return [code](std::string_view text, size_t from) { return search(code.get(), text, from); };
}

Pattern oniguruma_regex(std::string_view expression) { return regex(Translator(expression).run()); }

void partition(std::string_view text, const Pattern& pattern,
               const std::function<void(std::string_view, bool)>& visit) {
    if (text.empty()) return;
    size_t done = 0;
    size_t from = 0;
    bool follows_match = false;
    while (const std::optional<Span> match = pattern(text, from)) {
        // An empty match does not count where the last one ended.
        if (follows_match && match->end == done) {
            if (from == text.size()) break;
            next_character(text, from);
            continue;
        }
        if (match->begin > done) visit(text.substr(done, match->begin - done), false);
        visit(text.substr(match->begin, match->end - match->begin), true);
        from = done = match->end;
        follows_match = true;
    }
    if (done < text.size()) visit(text.substr(done), false);
}

}  // namespace ortrain::text
