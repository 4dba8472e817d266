#include "jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "jinja/limits.h"
#include "jinja/strings.h"
#include "text/unicode.h"

namespace ortrain::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t nowhere = std::string_view::npos;

bool is_digit(unsigned char letter) { return std::isdigit(letter) != 0; }
bool is_in_name(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

/// Jinja reads every line end as a line feed, and drops the last.
std::string with_line_feeds(std::string_view source) {
    std::string fed;
    for (size_t at = 0; at < source.size(); ++at) {
        if (!source.substr(at).starts_with("\r\n")) fed += source[at] == '\r' ? '\n' : source[at];
    }
    if (fed.ends_with('\n')) fed.pop_back();
    return fed;
}

class Lexer {
public:
    explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

    std::vector<Token> run() && {
        while (!rest_.empty()) {
            read_text(next_tag());
            if (!rest_.empty()) read_tag();
        }
        add(Kind::End, "");
        return std::move(tokens_);
    }

private:
    Error fault(std::string_view what) const { return bad_input("line {}: {}", line_, what); }
    void add(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
    char at(size_t place) const { return place < rest_.size() ? rest_[place] : '\0'; }

    std::string_view take(size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        line_ += std::ranges::count(taken, '\n');
        return taken;
    }

    bool accept(std::string_view start) { return rest_.starts_with(start) && !take(start.size()).empty(); }
    void skip_space() { take(rest_.size() - stripped(rest_, Side::Left).size()); }

    size_t next_tag() const {
        size_t place = rest_.find('{');
        while (place != nowhere && at(place + 1) != '{' && at(place + 1) != '%' && at(place + 1) != '#')
            place = rest_.find('{', place + 1);
        return std::min(place, rest_.size());
    }

    /// Up to a tag, which may take the white space before it.
    void read_text(size_t size) {
        const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
        std::string_view text = take(size);
        if (at(2) == '-') {
            text = stripped(text, Side::Right);
        } else if (!rest_.empty() && at(1) != '{' && at(2) != '+') {
            const size_t last_line = text.rfind('\n') + 1;
            if ((last_line > 0 || starts_line) && stripped(text.substr(last_line), Side::Left).empty())
                text = text.substr(0, last_line);
        }
        if (!text.empty()) add(Kind::Text, text);
    }

    void read_tag() {
        const std::string_view opening = take(2);
        if (!accept("-")) accept("+");
        if (opening == "{#") return skip_comment();
        add(Kind::Symbol, opening);
        const std::string_view closing = opening == "{{" ? "}}" : "%}";
        int brackets = 0;
        for (skip_space(); brackets > 0 || !accept_closing(closing); skip_space()) {
            if (rest_.empty()) throw fault(fmt::format("a {} is never closed", opening));
            if (at(0) == '{') ++brackets;
            if (at(0) == '}') --brackets;
            read_token();
        }
    }

    void skip_comment() {
        const size_t end = rest_.find("#}");
        if (end == nowhere) throw fault("a comment is never closed");
        take(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
        accept_closing("#}");
    }

    /// With the white space that the tag takes after it.
    bool accept_closing(std::string_view closing) {
        const char sign = at(0) == '-' || at(0) == '+' ? at(0) : '\0';
        if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(closing)) return false;
        if (closing != "#}") add(Kind::Symbol, closing);
        take(sign != '\0' ? 3 : 2);
        if (sign == '-') skip_space();
        if (sign == '\0' && closing != "}}") accept("\n");
        return true;
    }

    void read_token() {
        if (at(0) == '"' || at(0) == '\'') return read_string();
        if (is_digit(at(0))) return read_number();
        if (is_in_name(at(0))) return read_name();
        for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
            if (accept(symbol)) return add(Kind::Symbol, symbol);
        }
        if (std::string_view("+-*/%~<>=.,:|()[]{}").find(at(0)) == nowhere) {
            size_t size = 0;
            text::next_character(rest_, size);
            throw fault(fmt::format("{:?} has no meaning in a tag", rest_.substr(0, size)));
        }
        add(Kind::Symbol, take(1));
    }

    void read_name() {
        add(Kind::Name, take(std::ranges::find_if_not(rest_, is_in_name) - rest_.begin()));
        if (tokens_.back().text.size() > longest_name) throw fault("a name is too long");
    }

    void read_number() {
        const auto after_digits = [&](size_t place) {
            while (is_digit(at(place)) || (at(place) == '_' && is_digit(at(place + 1)))) ++place;
            return place;
        };
        const size_t whole = after_digits(0);
        size_t end = whole;
        if (rest_.data()[-1] != '.') {  // as in rows.0.1
            if (at(end) == '.' && is_digit(at(end + 1))) end = after_digits(end + 1);
            const size_t exponent = end + (at(end + 1) == '-' || at(end + 1) == '+' ? 2 : 1);
            if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(exponent))) end = after_digits(exponent);
        }
        add(end == whole ? Kind::Integer : Kind::Float, take(end));
        std::erase(tokens_.back().text, '_');
    }

    void read_string() {
        const std::string_view quote = take(1);
        std::string text;
        while (!accept(quote)) {
            if (rest_.empty()) throw fault("a string is never closed");
            text += accept("\\") ? read_escape() : std::string(take(1));
        }
        add(Kind::String, text);
    }

    std::string read_escape() {
        constexpr std::string_view letters = "abfnrtv\\'\"";
        constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
        if (const size_t place = letters.find(at(0)); place != nowhere) {
            take(1);
            return {meanings[place]};
        }
        if (accept("\n")) return {};
        const size_t digits = accept("x") ? 2 : accept("u") ? 4 : accept("U") ? 8 : 0;
        if (digits == 0 && (at(0) < '0' || at(0) > '7')) return "\\";
        const std::string_view number = rest_.substr(0, digits == 0 ? 3 : digits);
        uint32_t code = 0;
        const char* end = std::from_chars(number.begin(), number.end(), code, digits == 0 ? 8 : 16).ptr;
        if (take(end - number.begin()).size() < digits || code > 0x10FFFF || (code >> 11) == 0x1B)
            throw fault("an escape in a string names no character");
        std::string character;
        text::append(character, code);
        return character;
    }

    std::string_view source_;
    std::string_view rest_;
    int line_ = 1;
    std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(with_line_feeds(source)).run(); }

}  // namespace ortrain::jinja
