#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/operators.h"

/// Jinja's tests, as in `x is defined`.
namespace ortrain::jinja {
namespace {

bool has_items(const Value& value) {
    return value.is<Text>() || value.is<List>() || value.is<Dict>() || value.is<Undefined>();
}

bool divides(const Value& divisor, const Value& value) { return !apply_operator("%", value, divisor); }

const std::map<std::string_view, bool (*)(const Value&)> properties{
    {"defined", [](const Value& x) { return !x.is<Undefined>(); }},
    {"undefined", [](const Value& x) { return x.is<Undefined>(); }},
    {"none", [](const Value& x) { return x.is<None>(); }},
    {"boolean", [](const Value& x) { return x.is<bool>(); }},
    {"true", [](const Value& x) { return x.is<bool>() && *x.as<bool>(); }},
    {"false", [](const Value& x) { return x.is<bool>() && !*x.as<bool>(); }},
    {"integer", [](const Value& x) { return x.is<int64_t>(); }},
    {"float", [](const Value& x) { return x.is<double>(); }},
    {"number", [](const Value& x) { return x.is_number(); }},
    {"string", [](const Value& x) { return x.is<Text>(); }},
    {"mapping", [](const Value& x) { return x.is<Dict>(); }},
    {"callable", [](const Value& x) { return x.is<Callable>() || x.is<Undefined>(); }},
    {"iterable", has_items},
    {"sequence", has_items},
    {"even", [](const Value& x) { return divides(int64_t{2}, x); }},
    {"odd", [](const Value& x) { return !divides(int64_t{2}, x); }},
};

const std::map<std::string_view, std::string_view> comparisons{
    {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="},         {"!=", "!="}, {"in", "in"},
    {"lt", "<"},  {"lessthan", "<"}, {"<", "<"},   {"le", "<="},         {"<=", "<="}, {"ge", ">="},
    {">=", ">="}, {"gt", ">"},       {">", ">"},   {"greaterthan", ">"},
};

}  // namespace

bool passes_test(std::string_view name, const Value& value, const Arguments& arguments) {
    if (const auto property = properties.find(name); property != properties.end())
        return property->second(value);
    if (const auto comparison = comparisons.find(name); comparison != comparisons.end())
        return static_cast<bool>(apply_operator(comparison->second, value, arguments.get(0, "other")));
    if (name == "divisibleby") return divides(arguments.get(0, "num"), value);
    if (name != "sameas") throw unsupported("ortrain lacks the test '{:.40}'", name);
    const Value& other = arguments.get(0, "other");
    return value.is<bool>() == other.is<bool>() && value == other;
}

}  // namespace ortrain::jinja
