#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

/// The methods of Python's str, dict and list. Those that would change their object are barred in
/// transformers too.
namespace ortrain::jinja {
namespace {

template <class Object>
using Methods = std::map<std::string_view, Value (*)(const Object&, const Arguments&)>;

List listed(std::vector<Text> texts) {
    return {std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())};
}

template <Side side>
Value strip_method(const Text& text, const Arguments& arguments) {
    return strip(text, side, arguments.text_or_none(0, "chars"));
}

template <Case wanted>
Value case_method(const Text& text, const Arguments& /*arguments*/) {
    return in_case(text, wanted);
}

/// The one argument of a method whose optional bounds ortrain lacks.
const Value& sought(const Arguments& arguments) {
    if (arguments.positional.size() > 1) throw unsupported("ortrain lacks a search between bounds");
    return arguments.get(0, "sub");
}

template <Side side>
Value has_affix(const Text& text, const Arguments& arguments) {
    const Value& given = sought(arguments);
    return std::ranges::any_of(given.is<List>() ? *given.as<List>() : List{given}, [&](const Value& affix) {
        return side == Side::Left ? text.view().starts_with(affix.text().view())
                                  : text.view().ends_with(affix.text().view());
    });
}

template <Side side>
Value remove_affix(const Text& text, const Arguments& arguments) {
    const size_t size = has_affix<side>(text, arguments) ? sought(arguments).text().size() : 0;
    return side == Side::Left ? text.slice(size, text.size()) : text.slice(0, text.size() - size);
}

Value split_method(const Text& text, const Arguments& arguments) {
    return listed(
        split(text, arguments.text_or_none(0, "sep"), arguments.get(1, "maxsplit", int64_t{-1}).integer()));
}

Value reversed(const Value& sequence) { return slice_of(sequence, None(), None(), int64_t{-1}); }

Value rsplit(const Text& text, const Arguments& arguments) {
    const Value separator = arguments.get(0, "sep", None());
    const Value parts =
        split_method(reversed(text).text(), {{separator.is<None>() ? separator : reversed(separator),
                                              arguments.get(1, "maxsplit", int64_t{-1})}});
    List result;
    for (const Value& part : *parts.as<List>()) result.push_back(reversed(part));
    return reversed(result);
}

Value splitlines(const Text& text, const Arguments& arguments) {
    if (arguments.get(0, "keepends", false)) throw unsupported("ortrain lacks splitlines(keepends)");
    std::vector<Text> lines = split(replace(replace(text, "\r\n", Text("\n")), "\r", Text("\n")), "\n");
    if (lines.back().empty()) lines.pop_back();
    return listed(std::move(lines));
}

Value replace_method(const Text& text, const Arguments& arguments) {
    return replace(text, arguments.get(0, "old").text().view(), arguments.get(1, "new").text(),
                   arguments.get(2, "count", int64_t{-1}).integer());
}

Value find_method(const Text& text, const Arguments& arguments) {
    const size_t at = find(text.view(), sought(arguments).text().view());
    return at == std::string_view::npos ? -1 : length_of(text.view().substr(0, at));
}

Value count_method(const Text& text, const Arguments& arguments) {
    return int64_t{std::ssize(split(text, sought(arguments).text().view())) - 1};
}

Value join_method(const Text& text, const Arguments& arguments) {
    return apply_filter("join", arguments.get(0, "iterable"), {{text}});
}

/// Fields are {}, {0} or {name}.
Value format_method(const Text& text, const Arguments& arguments) {
    const std::string_view format = text.view();
    Text result;
    size_t at = 0;
    for (size_t open = 0, next = 0; (open = format.find_first_of("{}", at)) != std::string_view::npos;) {
        const bool is_doubled = open + 1 < format.size() && format[open + 1] == format[open];
        const size_t close = is_doubled ? open + 1 : format.find('}', open + 1);
        if (close == std::string_view::npos) throw bad_input("a format has a lone brace");
        result.append(text, at, is_doubled ? close : open);
        at = close + 1;
        if (is_doubled) continue;
        const std::string_view field = format.substr(open + 1, close - open - 1);
        if (field.find_first_of(":!.[") != std::string_view::npos)
            throw unsupported("ortrain lacks the format {{{:.40}}}", field);
        size_t place = field.empty() ? next++ : SIZE_MAX;
        std::from_chars(field.begin(), field.end(), place);
        result.append(str(arguments.get(place, field)));
    }
    return result.append(text, at, text.size());
}

const Methods<Text> string_methods{
    {"strip", strip_method<Side::Both>},
    {"lstrip", strip_method<Side::Left>},
    {"rstrip", strip_method<Side::Right>},
    {"lower", case_method<Case::Lower>},
    {"upper", case_method<Case::Upper>},
    {"capitalize", case_method<Case::Capitalized>},
    {"title", case_method<Case::Title>},
    {"startswith", has_affix<Side::Left>},
    {"endswith", has_affix<Side::Right>},
    {"removeprefix", remove_affix<Side::Left>},
    {"removesuffix", remove_affix<Side::Right>},
    {"split", split_method},
    {"rsplit", rsplit},
    {"splitlines", splitlines},
    {"replace", replace_method},
    {"find", find_method},
    {"count", count_method},
    {"join", join_method},
    {"format", format_method},
};

Value get(const Dict& dict, const Arguments& arguments) {
    const Value* value = dict.find(arguments.get(0, "key"));
    return value ? *value : arguments.get(1, "default", None());
}

Value items(const Dict& dict, const Arguments& /*arguments*/) {
    List pairs;
    for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::tuple({key, value}));
    return pairs;
}

template <Value Dict::Entry::* part>
Value each(const Dict& dict, const Arguments& /*arguments*/) {
    List parts;
    for (const Dict::Entry& entry : dict.entries()) parts.push_back(entry.*part);
    return parts;
}

const Methods<Dict> dict_methods{
    {"get", get},
    {"items", items},
    {"keys", each<&Dict::Entry::first>},
    {"values", each<&Dict::Entry::second>},
};

Value index(const List& list, const Arguments& arguments) {
    const auto found = std::ranges::find(list, sought(arguments));
    if (found == list.end()) throw bad_input("index() looks for what is not in the list");
    return int64_t{found - list.begin()};
}

Value count(const List& list, const Arguments& arguments) {
    return int64_t{std::ranges::count(list, sought(arguments))};
}

const Methods<List> list_methods{{"index", index}, {"count", count}};

}  // namespace

bool has_method(const Value& object, std::string_view name) {
    return (object.is<Text>() && string_methods.contains(name)) ||
           (object.is<Dict>() && dict_methods.contains(name)) ||
           (object.is<List>() && list_methods.contains(name));
}

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
    if (!has_method(object, name)) throw bad_input("{} has no method '{}'", object.description(), name);
    if (object.is<Text>()) return string_methods.at(name)(object.text(), arguments);
    if (object.is<Dict>()) return dict_methods.at(name)(*object.as<Dict>(), arguments);
    return list_methods.at(name)(*object.as<List>(), arguments);
}

}  // namespace ortrain::jinja
