#include "jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/joined.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace ortrain::jinja {
namespace {

Error mismatch(std::string_view name, const Value& left, const Value& right) {
    return bad_input("'{}' does not go between {} and {}", name, left.description(), right.description());
}

/// A sequence of the same type as `model`, of items that came from it.
Value like(const Value& model, List items) {
    if (!model.is<Text>()) return model.is_tuple() ? Value::tuple(std::move(items)) : Value(std::move(items));
    Text text;
    for (const Value& character : items) text.append(character.text());
    return text;
}

Value on_floats(std::string_view name, double a, double b) {
    if (name == "+") return a + b;
    if (name == "-") return a - b;
    if (name == "*") return a * b;
    if (name == "**") return std::pow(a, b);
    if (b == 0) throw bad_input("it divides by zero");
    if (name == "/") return a / b;
    if (name == "//") return std::floor(a / b);
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Value on_integers(std::string_view name, int64_t a, int64_t b) {
    const double estimate = on_floats(name, a, b).number();
    if (name == "/" || (name == "**" && b < 0)) return estimate;
    if (std::abs(estimate) > 9e18 || a == INT64_MIN)
        throw unsupported("ortrain lacks numbers beyond 64 bits");
    if (name == "+") return a + b;
    if (name == "-") return a - b;
    if (name == "*") return a * b;
    if (name == "**") {
        int64_t power = 1;
        for (int64_t count = b < 64 ? b : 2 + b % 2; count > 0; --count) power *= a;  // or else |a| <= 1
        return power;
    }
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    return name == "//" ? a / b - (rounds_up ? 1 : 0) : a % b + (rounds_up ? b : 0);
}

Value repeated(const Value& sequence, int64_t times) {
    if (!sequence) return sequence;
    check_weight(static_cast<double>(times) * (sequence.weight() - Value::least_weight));
    Text text;
    List items;
    for (; times > 0; --times) {
        if (const List* list = sequence.as<List>()) {
            items.insert(items.end(), list->begin(), list->end());
        } else {
            text.append(sequence.text());
        }
    }
    return sequence.is<Text>() ? Value(std::move(text)) : like(sequence, std::move(items));
}

/// printf's %s and %d.
Text formatted(const Text& format, const Value& given) {
    const List values = given.is_tuple() ? *given.as<List>() : List{given};
    auto next = values.begin();
    Text result;
    size_t at = 0;
    for (size_t mark = 0; (mark = format.view().find('%', at)) != std::string_view::npos; at = mark + 2) {
        result.append(format, at, mark);
        const std::string_view code = format.view().substr(mark, 2);
        if (code != "%s" && code != "%d" && code != "%%")
            throw unsupported("ortrain lacks the format {:?}", code);
        if (code != "%%" && next == values.end()) throw bad_input("a format has too few values");
        result.append(code == "%%" ? Text("%") : str(code == "%d" ? Value(next++->integer()) : *next++));
    }
    return result.append(format, at, format.size());
}

bool contains(const Value& container, const Value& item) {
    if (const Dict* dict = container.as<Dict>()) return dict->find(item) != nullptr;
    if (container.is<Text>()) return find(container.text().view(), item.text().view()) != std::string::npos;
    const Value items = iterated(container);
    return std::ranges::count(*items.as<List>(), item) > 0;
}

bool is_sequence(const Value& value) { return value.is<Text>() || value.is<List>(); }

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
    if (left.is_integral() && right.is_integral()) return on_integers(name, left.integer(), right.integer());
    if (left.is_number() && right.is_number()) return on_floats(name, left.number(), right.number());
    if (name == "+" && left.is<List>() && right.is<List>())
        return like(left, joined(*left.as<List>(), *right.as<List>()));
    if (name == "*" && is_sequence(left) && right.is_integral()) return repeated(left, right.integer());
    if (name == "*" && left.is_integral() && is_sequence(right)) return repeated(right, left.integer());
    if (name == "%" && left.is<Text>()) return formatted(left.text(), right);
    throw mismatch(name, left, right);
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
    const bool adds_strings = name == "+" && left.is<Text>() && right.is<Text>();
    if (adds_strings && (left.is_markup() || right.is_markup()))
        return Value::markup(as_html(left).append(as_html(right)));
    if (adds_strings || name == "~") return std::move(str(left).append(str(right)));
    if (name == "==") return left == right;
    if (name == "!=") return left != right;
    if (name == "in") return contains(right, left);
    if (name == "<") return is_less(left, right);
    if (name == ">") return is_less(right, left);
    if (name == "<=") return is_less(left, right) || left == right;
    if (name == ">=") return is_less(right, left) || left == right;
    return arithmetic(name, left, right);
}

bool is_less(const Value& left, const Value& right) {
    if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
    if (left.is_number() && right.is_number()) return left.number() < right.number();
    if (left.is<Text>() && right.is<Text>()) return left.text().view() < right.text().view();
    if (!left.is<List>() || !right.is<List>()) throw mismatch("<", left, right);
    const List& ours = *left.as<List>();
    const List& theirs = *right.as<List>();
    const auto [a, b] = std::ranges::mismatch(ours, theirs);
    return b != theirs.end() && (a == ours.end() || is_less(*a, *b));
}

Value item_of(const Value& object, const Value& key) {
    const std::string_view name = key.is<Text>() ? key.text().view().substr(0, 40) : "item";
    if (object.is<Undefined>()) throw bad_input("{} has no '{}'", object.description(), name);
    if (const Dict* dict = object.as<Dict>()) {
        if (const Value* value = dict->find(key)) return *value;
    } else if (is_sequence(object) && key.is_integral()) {
        const Value items = iterated(object);
        const int64_t size = std::ssize(*items.as<List>());
        const int64_t index = key.integer();
        if (index >= -size && index < size) return (*items.as<List>())[index < 0 ? index + size : index];
    }
    return Undefined{std::string(name)};
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
    if (!is_sequence(object)) throw bad_input("{} has no slices", object.description());
    const int64_t size = object.is<Text>() ? length_of(object.text().view()) : std::ssize(*object.as<List>());
    const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
    if (stride == 0) throw bad_input("a slice's step is zero");
    const int64_t lowest = stride < 0 ? -1 : 0;
    const auto bound = [&](const Value& given, bool is_high) {
        if (given.is<None>()) return is_high ? lowest + size : lowest;
        return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, lowest + size);
    };
    const int64_t first = bound(start, stride < 0);
    const int64_t last = bound(stop, stride > 0);
    if (object.is<Text>() && stride == 1) {  // which may be too long to take apart
        Text part;
        int64_t at = 0;
        object.text().for_each_character([&](std::string_view character, Origin origin) {
            if (at >= first && at < last) part.append(character, origin);
            ++at;
        });
        return part;
    }
    const Value all = iterated(object);
    List items;
    for (int64_t at = first; stride > 0 ? at < last : at > last; at += stride)
        items.push_back((*all.as<List>())[at]);
    return like(object, std::move(items));
}

}  // namespace ortrain::jinja
