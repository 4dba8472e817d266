#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "jinja/text.h"

namespace ortrain::jinja {

class Value;
class Dict;
struct Callable;
using List = std::vector<Value>;

/// What a missing variable or item gives. It is false and empty, and any other use is an Error.
struct Undefined {
    std::string name;
};

struct None {};

/// The one kind of value that changes. Its attributes stay with the interpreter, so no value can hold itself.
struct Namespace {
    size_t number;
};

/// One of Python's values. It never changes, and copies share their contents.
class Value {
public:
    Value(Undefined undefined = {}) : held_(std::move(undefined)) {}
    Value(None none) : held_(none) {}
    Value(Namespace space) : held_(space) {}
    Value(std::same_as<bool> auto truth) : held_(truth) {}
    Value(int64_t integer) : held_(integer) {}
    Value(double number) : held_(number) {}

    // One that is too large or too deep is an Error.
    Value(Text text);
    Value(List items);
    Value(Dict dict);
    Value(Callable callable);
    static Value tuple(List items);

    /// A string that the filter `safe` has marked. Jinja escapes for HTML whatever is added to it.
    static Value markup(Text text);

    /// Null where it is of another type.
    template <class T>
    const T* as() const {
        if constexpr (std::is_scalar_v<T> || std::same_as<T, Undefined> || std::same_as<T, None> ||
                      std::same_as<T, Namespace>) {
            return std::get_if<T>(&held_);
        } else {
            const auto* shared = std::get_if<std::shared_ptr<const T>>(&held_);
            return shared ? shared->get() : nullptr;
        }
    }

    template <class T>
    bool is() const {
        return as<T>() != nullptr;
    }
    bool is_tuple() const { return is_tuple_; }
    bool is_markup() const { return is_markup_; }
    bool is_integral() const { return is<int64_t>() || is<bool>(); }
    bool is_number() const { return is_integral() || is<double>(); }

    // Another type is an Error.
    const Text& text() const;
    int64_t integer() const;
    double number() const;

    explicit operator bool() const;
    bool operator==(const Value& other) const;

    /// "a string", or "the undefined 'name'".
    std::string description() const;

    /// About its bytes, with each part counted as often as it occurs. So it bounds the work of a visit.
    int64_t weight() const { return weight_; }
    static constexpr int64_t least_weight = 64;

private:
    void hold(const Value& part);

    std::variant<Undefined, None, Namespace, bool, int64_t, double, std::shared_ptr<const Text>,
                 std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<const Callable>>
        held_;
    int32_t weight_ = least_weight;
    int16_t depth_ = 0;
    bool is_tuple_ = false;
    bool is_markup_ = false;
};

/// In the order in which the keys were first set.
class Dict {
public:
    using Entry = std::pair<Value, Value>;

    void set(const Value& key, Value value);
    void set(std::string_view key, Value value) { set(Text(key), std::move(value)); }

    /// Null where it has no such key.
    const Value* find(const Value& key) const;
    const Value* find(std::string_view key) const;

    const std::vector<Entry>& entries() const { return entries_; }

private:
    std::vector<Entry> entries_;
    std::map<std::string, size_t, std::less<>> places_;
};

struct Macro;
struct Scope;

/// A macro, a method with its object, or else one of the global functions.
struct Callable {
    std::string name;
    std::optional<Value> self;
    const Macro* macro = nullptr;
    std::weak_ptr<Scope> scope;  ///< in which the macro was defined
};

/// What a loop over it visits: characters, items or keys.
Value iterated(const Value& value);

}  // namespace ortrain::jinja
