#include <array>
#include <ctime>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"

/// The global functions of Jinja, and those that transformers adds.
namespace ortrain::jinja {
namespace {

Value range(const Arguments& arguments) {
    const bool has_start = arguments.positional.size() > 1;
    const int64_t start = has_start ? arguments.get(0, "start").integer() : 0;
    const int64_t stop = arguments.get(has_start ? 1 : 0, "stop").integer();
    const int64_t step = arguments.get(2, "step", int64_t{1}).integer();
    if (step == 0) throw bad_input("a range's step is zero");
    List numbers;
    for (int64_t number = start; step > 0 ? number < stop : number > stop;) {
        check_weight(numbers.size() * Value::least_weight);
        numbers.emplace_back(number);
        if (__builtin_add_overflow(number, step, &number)) break;
    }
    return numbers;
}

Value dict(const Arguments& arguments) {
    const Value given = arguments.positional.empty() ? Value(Dict()) : arguments.positional.front();
    Dict made = given.is<Dict>() ? *given.as<Dict>() : Dict();
    const Value pairs = given.is<Dict>() ? Value(List()) : iterated(given);
    for (const Value& pair : *pairs.as<List>()) {
        if (!pair.is<List>() || pair.as<List>()->size() != 2) throw bad_input("dict() takes pairs");
        made.set(pair.as<List>()->front(), pair.as<List>()->back());
    }
    for (const auto& [name, value] : arguments.named.entries()) made.set(name, value);
    return made;
}

Value raise_exception(const Arguments& arguments) {
    throw bad_input("it says {:.300?}", str(arguments.get(0, "message")).view());
}

/// The clock stands still, so that the same data gives the same tokens on any day. This is the date that
/// Llama 3's templates take where they have no clock.
Value strftime_now(const Arguments& arguments) {
    constexpr std::time_t july_26_2024 = 1'721'952'000;
    std::tm date{};
    gmtime_r(&july_26_2024, &date);
    static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
    const std::string format(arguments.get(0, "format").text().view());
    std::array<char, 1024> text{};
    return Text({text.data(), strftime_l(text.data(), text.size(), format.c_str(), &date, english)});
}

const std::map<std::string_view, Value (*)(const Arguments&)> functions{
    {"range", range},
    {"dict", dict},
    {"namespace", dict},  // of which the interpreter makes one
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
};

}  // namespace

bool is_function(std::string_view name) { return functions.contains(name); }

Value call_function(std::string_view name, const Arguments& arguments) {
    return functions.at(name)(arguments);
}

}  // namespace ortrain::jinja
