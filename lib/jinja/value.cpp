#include "jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "jinja/limits.h"

namespace ortrain::jinja {
namespace {

Error mismatch(const Value& value, std::string_view wanted) {
    return bad_input("{} stands where {} is needed", value.description(), wanted);
}

/// No string starts with the byte 0xFF. Nothing where it cannot be a key.
std::optional<std::string> spelling_of(const Value& key) {
    if (key.is<Text>()) return std::string(key.text().view());
    if (key.is_number()) return fmt::format("\xff{}", key.number());
    return key.is<None>() ? std::optional<std::string>("\xff") : std::nullopt;
}

}  // namespace

Value::Value(Text text) : weight_(least_weight + text.size() + text.spans().size() * sizeof(Text::Span)) {
    held_ = std::make_shared<const Text>(std::move(text));
}

Value::Value(List items) {
    for (const Value& item : items) hold(item);
    held_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict dict) {
    for (const auto& [key, value] : dict.entries()) {
        hold(key);
        hold(value);
    }
    held_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Callable callable) {
    if (callable.self) hold(*callable.self);
    held_ = std::make_shared<const Callable>(std::move(callable));
}

Value Value::tuple(List items) {
    Value value(std::move(items));
    value.is_tuple_ = true;
    return value;
}

Value Value::markup(Text text) {
    Value value(std::move(text));
    value.is_markup_ = true;
    return value;
}

void Value::hold(const Value& part) {
    check_weight(weight_ += part.weight_);
    depth_ = std::max<int16_t>(depth_, part.depth_ + 1);
    if (depth_ > deepest_nesting) throw bad_input("a value is nested over {} deep", deepest_nesting);
}

const Text& Value::text() const {
    if (!is<Text>()) throw mismatch(*this, "a string");
    return *as<Text>();
}

int64_t Value::integer() const {
    if (!is_integral()) throw mismatch(*this, "an integer");
    return is<bool>() ? static_cast<int64_t>(*as<bool>()) : *as<int64_t>();
}

double Value::number() const {
    if (!is_number()) throw mismatch(*this, "a number");
    return is<double>() ? *as<double>() : static_cast<double>(integer());
}

Value::operator bool() const {
    if (is_number()) return number() != 0;
    if (is<Text>()) return !text().empty();
    if (is<List>()) return !as<List>()->empty();
    if (is<Dict>()) return !as<Dict>()->entries().empty();
    return !is<Undefined>() && !is<None>();
}

bool Value::operator==(const Value& other) const {
    if (is_integral() && other.is_integral()) return integer() == other.integer();
    if (is_number() && other.is_number()) return number() == other.number();
    if (held_.index() != other.held_.index() || is_tuple_ != other.is_tuple_) return false;
    if (is<Text>()) return text().view() == other.text().view();
    if (is<List>()) return *as<List>() == *other.as<List>();
    if (is<Namespace>()) return as<Namespace>()->number == other.as<Namespace>()->number;
    if (!is<Dict>()) return as<Callable>() == other.as<Callable>();
    const Dict& theirs = *other.as<Dict>();
    return as<Dict>()->entries().size() == theirs.entries().size() &&
           std::ranges::all_of(as<Dict>()->entries(), [&](const Dict::Entry& entry) {
               const Value* value = theirs.find(entry.first);
               return value != nullptr && *value == entry.second;
           });
}

std::string Value::description() const {
    constexpr std::array types{"an undefined value", "none",     "a namespace", "a boolean", "an integer",
                               "a number",           "a string", "a list",      "a dict",    "a function"};
    const Undefined* undefined = as<Undefined>();
    return undefined && !undefined->name.empty() ? fmt::format("the undefined '{}'", undefined->name)
                                                 : types[held_.index()];
}

void Dict::set(const Value& key, Value value) {
    const std::optional<std::string> spelling = spelling_of(key);
    if (!spelling) throw mismatch(key, "a key");
    const auto [place, is_new] = places_.try_emplace(*spelling, entries_.size());
    if (is_new) entries_.emplace_back(key, Value());
    entries_[place->second].second = std::move(value);
}

const Value* Dict::find(const Value& key) const {
    const std::optional<std::string> spelling = spelling_of(key);
    return spelling ? find(std::string_view(*spelling)) : nullptr;
}

const Value* Dict::find(std::string_view key) const {
    const auto place = places_.find(key);
    return place == places_.end() ? nullptr : &entries_[place->second].second;
}

Value iterated(const Value& value) {
    if (value.is<List>()) return value;
    List items;
    if (const Dict* dict = value.as<Dict>()) {
        for (const auto& [key, item] : dict->entries()) items.push_back(key);
    } else if (value.is<Text>()) {
        check_weight(value.text().size() * Value::least_weight);
        value.text().for_each_character(
            [&](std::string_view character, Origin origin) { items.emplace_back(Text(character, origin)); });
    } else if (!value.is<Undefined>()) {
        throw mismatch(value, "a list");
    }
    return items;
}

}  // namespace ortrain::jinja
