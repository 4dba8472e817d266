#include "jinja/printing.h"

#include <utf8proc.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "jinja/limits.h"
#include "jinja/strings.h"

namespace ortrain::jinja {
namespace {

using Json = nlohmann::ordered_json;

/// fmt turns to an exponent where Python does, but leaves ".0" out.
std::string float_text(double number) {
    const std::string text = fmt::format("{}", number);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

bool is_printable(char32_t code) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/// Empty where the character stands for itself.
std::string python_escape(char32_t code) {
    if (is_printable(code)) return {};
    const auto number = static_cast<uint32_t>(code);
    return code < 0x100     ? fmt::format("\\x{:02x}", number)
           : code < 0x10000 ? fmt::format("\\u{:04x}", number)
                            : fmt::format("\\U{:08x}", number);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
    if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
    if (code >= ' ' && (code <= '~' || !ensure_ascii)) return {};
    const auto number = static_cast<uint32_t>(code);
    if (number < 0x10000) return fmt::format("\\u{:04x}", number);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
}

/// repr() and json.dumps() differ only in their spelling.
class Printer {
public:
    Printer(JsonStyle style, bool is_json) : style_(std::move(style)), is_json_(is_json) {}

    Text print(const Value& value) && {
        write(value);
        return std::move(out_);
    }

private:
    void write(const Value& value) {
        if (value.is<Text>()) return write_string(value.text());
        if (value.is<Dict>()) return write_dict(*value.as<Dict>());
        if (!value.is<List>()) return void(out_.append(word_for(value)));
        const List& items = *value.as<List>();
        const bool is_round = value.is_tuple() && !is_json_;
        write_each(items, is_round ? "(" : "[",
                   !is_round           ? "]"
                   : items.size() == 1 ? ",)"
                                       : ")",
                   [&](const Value& item) { write(item); });
    }

    std::string word_for(const Value& value) const {
        if (value.is<int64_t>()) return std::to_string(value.integer());
        if (value.is<None>()) return is_json_ ? "null" : "None";
        if (value.is<bool>()) return value ? (is_json_ ? "true" : "True") : (is_json_ ? "false" : "False");
        if (value.is<Undefined>() && !is_json_) return "Undefined";
        if (!value.is<double>()) throw bad_input("{} cannot be written out", value.description());
        const double number = value.number();
        if (std::isnan(number)) return is_json_ ? "NaN" : "nan";
        if (std::isinf(number) && is_json_) return number > 0 ? "Infinity" : "-Infinity";
        return float_text(number);
    }

    void write_string(const Text& text) {
        const auto has = [&](char mark) { return text.view().find(mark) != std::string_view::npos; };
        const std::string_view quote = is_json_ || (has('\'') && !has('"')) ? "\"" : "'";
        out_.append(quote);
        text.for_each_character([&](std::string_view character, Origin origin) {
            const char32_t code = code_point(character);
            const std::string escape = character == quote || code == '\\' ? "\\" + std::string(character)
                                       : code == '\n'                     ? "\\n"
                                       : code == '\r'                     ? "\\r"
                                       : code == '\t'                     ? "\\t"
                                       : is_json_ ? json_escape(code, style_.ensure_ascii)
                                                  : python_escape(code);
            out_.append(escape.empty() ? character : escape, origin);
        });
        out_.append(quote);
    }

    void write_dict(const Dict& dict) {
        std::vector<Dict::Entry> entries = dict.entries();
        for (auto& [key, value] : entries) {
            if (is_json_ && !key.is<Text>()) key = Text(word_for(key));
        }
        if (style_.sort_keys)
            std::ranges::sort(entries, {},
                              [](const Dict::Entry& entry) { return entry.first.text().view(); });
        write_each(entries, "{", "}", [&](const Dict::Entry& entry) {
            write(entry.first);
            out_.append(style_.key_separator);
            write(entry.second);
        });
    }

    void write_each(const auto& items, std::string_view open, std::string_view close, const auto& write_one) {
        out_.append(open);
        ++level_;
        for (const auto& item : items) {
            if (&item != items.data()) out_.append(style_.item_separator);
            break_line();
            write_one(item);
        }
        --level_;
        if (!items.empty()) break_line();
        out_.append(close);
    }

    void break_line() {
        if (!style_.indent) return;
        out_.append("\n");
        for (int level = 0; level < level_; ++level) out_.append(*style_.indent);
    }

    JsonStyle style_;
    bool is_json_;
    int level_ = 0;
    Text out_;
};

Value converted(const Json& json, Origin origin) {
    if (json.is_string()) return Text(json.get_ref<const std::string&>(), origin);
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_integer() && (!json.is_number_unsigned() || json.get<uint64_t>() <= INT64_MAX))
        return json.get<int64_t>();
    if (json.is_number()) return json.get<double>();
    if (json.is_null()) return None();
    if (json.is_array()) {
        List items;
        for (const Json& item : json) items.push_back(converted(item, origin));
        return items;
    }
    Dict dict;
    for (const auto& [key, item] : json.items()) dict.set(Text(key, origin), converted(item, origin));
    return dict;
}

}  // namespace

Text str(const Value& value) {
    if (value.is<Undefined>()) return {};
    return value.is<Text>() ? value.text() : Printer({}, false).print(value);
}

Text as_html(const Value& value) {
    if (value.is_markup()) return value.text();
    static const std::map<std::string_view, std::string_view> entities{
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    Text result;
    str(value).for_each_character([&](std::string_view character, Origin origin) {
        result.append(entities.contains(character) ? entities.at(character) : character, origin);
    });
    return result;
}

Text to_json(const Value& value, const JsonStyle& style) { return Printer(style, true).print(value); }

std::optional<Value> from_json(std::string_view json, Origin origin) {
    check_weight(json.size());
    const auto check_depth = [](int depth, Json::parse_event_t, const Json&) {
        if (depth > deepest_nesting) throw bad_input("a value is nested over {} deep", deepest_nesting);
        return true;
    };
    const Json parsed = Json::parse(json, check_depth, false);
    return parsed.is_discarded() ? std::nullopt : std::optional(converted(parsed, origin));
}

}  // namespace ortrain::jinja
