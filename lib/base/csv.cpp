#include "base/csv.h"

#include <algorithm>

#include "base/error.h"

namespace ortrain {
namespace {

std::string quoted_if_needed(const std::string& field) {
    const bool plain = field.find_first_of(",;\t\"\r\n") == std::string::npos && !field.starts_with(' ') &&
                       !field.ends_with(' ');
    if (plain) return field;
    std::string quoted = "\"";
    for (const char letter : field) quoted.append(letter == '"' ? 2 : 1, letter);
    return quoted + '"';
}

}  // namespace

bool CsvReader::next() {
    while (!rest_.empty()) {
        window_.move_to(rest_);
        read_record();
        if (!std::ranges::all_of(fields_, &std::string_view::empty)) return true;
    }
    return false;
}

void CsvReader::read_record() {
    line_ = next_line_;
    fields_.clear();
    rewritten_.clear();
    do {
        const std::string_view start = rest_;
        while (skip(' ')) continue;
        const bool quoted = dialect_.quotes && skip('"');
        if (!quoted && dialect_.keeps_spaces) rest_ = start;
        fields_.push_back(quoted ? quoted_field() : plain_field());
    } while (skip(dialect_.separator));
    const bool returned = skip('\r');
    if (!skip('\n') && !returned && !rest_.empty()) {
        const std::string opened = next_line_ == line_ ? "" : fmt::format(" on line {}", next_line_);
        throw bad_input("line {}: text follows a closing quote{}; write a quote in a field as \"\"", line_,
                        opened);
    }
    ++next_line_;
}

std::string_view CsvReader::plain_field() {
    const char separator = dialect_.separator;
    size_t size = 0;
    while (size < rest_.size() && rest_[size] != separator && rest_[size] != '\n' && rest_[size] != '\r')
        ++size;
    std::string_view field = rest_.substr(0, size);
    rest_.remove_prefix(size);
    const std::string_view bare = field.substr(0, field.find_last_not_of(" \t") + 1);
    return dialect_.keeps_spaces && !bare.empty() ? field : bare;
}

std::string_view CsvReader::quoted_field() {
    size_t end = rest_.find('"');
    while (end != std::string_view::npos && rest_.substr(end).starts_with("\"\""))
        end = rest_.find('"', end + 2);
    if (end == std::string_view::npos)
        throw bad_input("line {}: a quote is never closed; close it", next_line_);
    std::string_view field = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    while (skip(' ')) continue;
    if (std::ranges::any_of(field, [](char letter) { return letter == '"' || letter == '\r'; }))
        field = unescaped(field);
    next_line_ += std::ranges::count(field, '\n');
    return field;
}

// Line ends become line feeds, so that the text is the same whichever system saved it.
std::string_view CsvReader::unescaped(std::string_view field) {
    std::string& text = rewritten_.emplace_back();
    for (size_t at = 0; at < field.size(); ++at) {
        text += field[at] == '\r' ? '\n' : field[at];
        if (field[at] == '"' || field.substr(at).starts_with("\r\n")) ++at;
    }
    return text;
}

bool CsvReader::skip(char letter) {
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
}

std::vector<CsvRow> parse_csv(std::string_view text) {
    if (text.find('\0') != std::string_view::npos)
        throw bad_input("it is binary or UTF-16; save it as CSV in UTF-8");
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    const size_t first = text.find_first_of(",;\t");
    std::vector<CsvRow> rows;
    for (CsvReader reader(text, {first == std::string_view::npos ? ',' : text[first]}); reader.next();)
        rows.push_back({reader.line(), {reader.fields().begin(), reader.fields().end()}});
    return rows;
}

std::string format_csv_row(const std::vector<std::string>& fields) {
    std::string line;
    for (const std::string& field : fields)
        line.append(&field == fields.data() ? "" : ",").append(quoted_if_needed(field));
    return line + '\n';
}

}  // namespace ortrain
