#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

/// Jinja's filters, with transformers' tojson.
namespace ortrain::jinja {
namespace {

List items_in(const Value& value) { return *iterated(value).as<List>(); }

/// By a path such as "function.name". With none for a path, the item itself.
Value attribute_of(Value item, const Value& path) {
    if (!path.is<Text>()) return path.is<None>() ? item : item_of(item, path);
    for (const Text& step : split(path.text(), ".")) {
        int64_t index = 0;
        const auto [end, fault] = std::from_chars(step.view().begin(), step.view().end(), index);
        item = item_of(item, fault == std::errc() && end == step.view().end() ? Value(index) : Value(step));
    }
    return item;
}

/// Arguments that are used for each item weigh as if each item held them.
List items_with(const Value& value, const Arguments& arguments) {
    List items = items_in(value);
    const int64_t weight = Value(arguments.positional).weight() + Value(arguments.named).weight();
    check_weight(static_cast<double>(items.size()) * weight);
    return items;
}

// Strings.

Value tojson(const Value& value, const Arguments& arguments) {
    JsonStyle style{.sort_keys = static_cast<bool>(arguments.get(3, "sort_keys", false)),
                    .ensure_ascii = static_cast<bool>(arguments.get(0, "ensure_ascii", false))};
    if (const Value indent = arguments.get(1, "indent", None()); !indent.is<None>()) {
        style.indent = (indent.is<Text>() ? indent : apply_operator("*", Text(" "), indent)).text().view();
        style.item_separator = ",";
    }
    if (const Value separators = arguments.get(2, "separators", None())) {
        style.item_separator = item_of(separators, int64_t{0}).text().view();
        style.key_separator = item_of(separators, int64_t{1}).text().view();
    }
    return to_json(value, style);
}

Value indent(const Value& value, const Arguments& arguments) {
    const Value width = arguments.get(0, "width", int64_t{4});
    const Value margin = width.is<Text>() ? width : apply_operator("*", Text(" "), width);
    const bool fills_blank = static_cast<bool>(arguments.get(2, "blank", false));
    const std::vector<Text> lines = split(value.text(), "\n");
    Text result = arguments.get(1, "first", false) ? margin.text() : Text();
    for (const Text& line : lines) {
        if (&line != lines.data()) result.append("\n");
        if (&line != lines.data() && (fills_blank || !line.empty())) result.append(margin.text());
        result.append(line);
    }
    return result;
}

Value escape(const Value& value, const Arguments& /*arguments*/) { return Value::markup(as_html(value)); }

Value join(const Value& value, const Arguments& arguments) {
    const Text separator = str(arguments.get(0, "d", Text()));
    const Value path = arguments.get(1, "attribute", None());
    const List items = items_with(value, {{path}});
    Text result;
    for (const Value& item : items) {
        if (&item != items.data()) result.append(separator);
        result.append(str(attribute_of(item, path)));
    }
    return result;
}

// Numbers.

std::optional<double> number_in(const Value& value) {
    if (value.is_number() || value.is<Undefined>()) return value.number();
    if (!value.is<Text>()) return std::nullopt;
    const std::string_view digits = stripped(value.text().view(), Side::Both);
    double number = 0;
    const auto [end, fault] = std::from_chars(digits.begin(), digits.end(), number);
    return fault == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

Value to_integer(const Value& value, const Arguments& arguments) {
    if (value.is_integral()) return value.integer();
    const std::optional<double> number = number_in(value);
    return number && std::abs(*number) < 9e18 ? static_cast<int64_t>(*number)
                                              : arguments.get(0, "default", int64_t{0});
}

Value to_float(const Value& value, const Arguments& arguments) {
    const std::optional<double> number = number_in(value);
    return number ? *number : arguments.get(0, "default", 0.0);
}

Value absolute(const Value& value, const Arguments& /*arguments*/) {
    return value.number() < 0 ? apply_operator("-", int64_t{0}, value) : value;
}

// Lists.

Value length(const Value& value, const Arguments& /*arguments*/) {
    return value.is<Text>() ? length_of(value.text().view())
                            : int64_t{std::ssize(*iterated(value).as<List>())};
}

Value reverse(const Value& value, const Arguments& /*arguments*/) {
    return slice_of(value.is<Text>() ? value : iterated(value), None(), None(), int64_t{-1});
}

Value map(const Value& value, const Arguments& arguments) {
    const Value* path = arguments.named.find("attribute");
    const Value* fallback = path ? arguments.named.find("default") : nullptr;
    const Arguments rest = arguments.after(1);
    List items = value ? items_with(value, arguments) : List();
    int64_t weight = 0;
    for (Value& item : items) {
        if (!path && arguments.get(0, "filter") == Text("map")) throw unsupported("ortrain lacks map('map')");
        item = path ? attribute_of(item, *path)
                    : apply_filter(arguments.get(0, "filter").text().view(), item, rest);
        if (fallback && item.is<Undefined>()) item = *fallback;
        check_weight(weight += item.weight());
    }
    return items;
}

template <bool keeps, bool by_attribute>
Value select(const Value& value, const Arguments& arguments) {
    const Value path = by_attribute ? arguments.get(0, "attribute") : Value(None());
    const Value test = arguments.get(by_attribute ? 1 : 0, "", None());
    const Arguments rest = arguments.after(by_attribute ? 2 : 1);
    List items = value ? items_with(value, arguments) : List();
    std::erase_if(items, [&](const Value& item) {
        const Value tested = attribute_of(item, path);
        return (test.is<None>() ? static_cast<bool>(tested)
                                : passes_test(test.text().view(), tested, rest)) != keeps;
    });
    return items;
}

/// Each item after what it is compared by. `place` is that of the parameter case_sensitive.
std::vector<Dict::Entry> keyed(const Value& value, const Arguments& arguments, size_t place) {
    const Value path = arguments.get(place + 1, "attribute", None());
    const bool folds = !arguments.get(place, "case_sensitive", false);
    std::vector<Dict::Entry> entries;
    for (const Value& item : items_with(value, {{path}})) {
        const Value key = attribute_of(item, path);
        entries.emplace_back(folds && key.is<Text>() ? in_case(key.text(), Case::Lower) : key, item);
    }
    return entries;
}

Value sort(const Value& value, const Arguments& arguments) {
    const bool descends = static_cast<bool>(arguments.get(0, "reverse", false));
    const auto comes_before = [&](const Value& a, const Value& b) {
        return descends ? is_less(b, a) : is_less(a, b);
    };
    // Unlike a sort, a tree stays within its bounds where NaN makes the order inconsistent.
    std::multimap<Value, Value, decltype(comes_before)> ordered(comes_before);
    for (Dict::Entry& entry : keyed(value, arguments, 1)) ordered.insert(std::move(entry));
    List items;
    for (const auto& [key, item] : ordered) items.push_back(item);
    return items;
}

Value dictsort(const Value& value, const Arguments& arguments) {
    const int64_t by = arguments.get(1, "by", None()) == Text("value") ? 1 : 0;
    return sort(call_method("items", value, {}),
                {{arguments.get(2, "reverse", false), arguments.get(0, "case_sensitive", false), by}});
}

template <bool greatest>
Value extreme(const Value& value, const Arguments& arguments) {
    return item_of(sort(value, {{greatest, arguments.get(0, "case_sensitive", false),
                                 arguments.get(1, "attribute", None())}}),
                   int64_t{0});
}

Value unique(const Value& value, const Arguments& arguments) {
    std::set<std::string> seen;
    List items;
    for (const auto& [key, item] : keyed(value, arguments, 0)) {
        if (seen.emplace(str(List{key}).view()).second) items.push_back(item);
    }
    return items;
}

Value sum(const Value& value, const Arguments& arguments) {
    const Value path = arguments.get(0, "attribute", None());
    Value total = arguments.get(1, "start", int64_t{0});
    if (!total.is_number()) throw unsupported("ortrain lacks a sum of anything but numbers");
    for (const Value& item : items_with(value, {{path}}))
        total = apply_operator("+", total, attribute_of(item, path));
    return total;
}

Value or_default(const Value& value, const Arguments& arguments) {
    const bool is_missing = value.is<Undefined>() || (arguments.get(1, "boolean", false) && !value);
    return is_missing ? arguments.get(0, "default_value", Text()) : value;
}

Value as_string(const Value& value, const Arguments& /*arguments*/) {
    return value.is<Text>() ? value : str(value);
}

const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> filters{
    {"abs", absolute},
    {"count", length},
    {"d", or_default},
    {"default", or_default},
    {"dictsort", dictsort},
    {"e", escape},
    {"escape", escape},
    {"first", [](const Value& x, const Arguments&) { return item_of(iterated(x), int64_t{0}); }},
    {"float", to_float},
    {"format", [](const Value& x,
                  const Arguments& a) { return apply_operator("%", str(x), Value::tuple(a.positional)); }},
    {"indent", indent},
    {"int", to_integer},
    {"items", [](const Value& x,
                 const Arguments&) { return x.is<Undefined>() ? List() : call_method("items", x, {}); }},
    {"join", join},
    {"last", [](const Value& x, const Arguments&) { return item_of(iterated(x), int64_t{-1}); }},
    {"length", length},
    {"list", [](const Value& x, const Arguments&) { return Value(items_in(x)); }},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"safe", [](const Value& x, const Arguments&) { return Value::markup(str(x)); }},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"string", as_string},
    {"sum", sum},
    {"tojson", tojson},
    {"unique", unique},
};

/// Filters that are a method of the value as a string.
const std::map<std::string_view, std::string_view> string_filters{
    {"capitalize", "capitalize"}, {"lower", "lower"}, {"replace", "replace"},
    {"title", "title"},           {"trim", "strip"},  {"upper", "upper"},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
    if (const auto filter = filters.find(name); filter != filters.end())
        return filter->second(value, arguments);
    const auto method = string_filters.find(name);
    if (method == string_filters.end()) throw unsupported("ortrain lacks the filter '{:.40}'", name);
    return call_method(method->second, value.is<Text>() ? value : str(value), arguments);
}

}  // namespace ortrain::jinja
