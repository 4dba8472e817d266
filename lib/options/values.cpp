#include "options/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"

namespace ortrain {
namespace {

Error is_not(std::string_view text, std::string_view wanted) {
    return bad_input("'{}' is not {}", text, wanted);
}

/// Nothing unless all of the text is one finite number that the type holds.
template <class Number>
std::optional<Number> to_number(std::string_view text) {
    if (text.starts_with('+')) text.remove_prefix(1);
    Number number{};
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
    if (failure != std::errc() || end != text.end() || !std::isfinite(number)) return std::nullopt;
    return number;
}

/// The two sides of the last separator, as names may hold one too.
std::pair<std::string, std::string> split(const std::string& text, char separator, std::string_view form) {
    const size_t at = text.rfind(separator);
    if (at == std::string::npos || at == 0 || at + 1 == text.size()) {
        throw is_not(text, fmt::format("of the form {}", form));
    }
    return {text.substr(0, at), text.substr(at + 1)};
}

struct Unit {
    std::string_view name;
    double bytes;
};

constexpr std::array<Unit, 10> units{{{"KiB", 0x1p10},
                                      {"MiB", 0x1p20},
                                      {"GiB", 0x1p30},
                                      {"TiB", 0x1p40},
                                      {"kB", 1e3},
                                      {"KB", 1e3},
                                      {"MB", 1e6},
                                      {"GB", 1e9},
                                      {"TB", 1e12},
                                      {"B", 1}}};

}  // namespace

std::string any_text(const std::string& text) {
    if (text.empty()) throw bad_input("the value is empty");
    return text;
}

int64_t any_integer(const std::string& text) {
    if (const auto number = to_number<int64_t>(text)) return *number;
    throw is_not(text, "a whole number");
}

int64_t positive_integer(const std::string& text) {
    if (const auto number = to_number<int64_t>(text); number > 0) return *number;
    if (to_number<double>(text) >= 0x1p63)
        throw bad_input("{} overflows 64 bits; give a smaller number", text);
    throw is_not(text, "a whole number from 1 up");
}

uint64_t unsigned_integer(const std::string& text) {
    if (const auto number = to_number<uint64_t>(text)) return *number;
    throw is_not(text, "a whole number from 0 up");
}

double any_number(const std::string& text) {
    if (const auto number = to_number<double>(text)) return *number;
    throw is_not(text, "a finite number");
}

double non_negative_number(const std::string& text) {
    if (const auto number = to_number<double>(text); number >= 0.0) return *number;
    throw is_not(text, "a number from 0 up");
}

double positive_number(const std::string& text) {
    if (const auto number = to_number<double>(text); number > 0.0) return *number;
    throw is_not(text, "a number above 0");
}

double fraction(const std::string& text) {
    const double number = non_negative_number(text);
    if (number > 1) throw bad_input("{} is more than 1; give a number from 0 to 1", text);
    return number;
}

int64_t byte_size(const std::string& text) {
    if (const auto bytes = to_number<int64_t>(text); bytes >= 0) return *bytes;
    const auto unit =
        std::ranges::find_if(units, [&](const Unit& unit) { return text.ends_with(unit.name); });
    if (unit != units.end()) {
        std::string_view digits(text.data(), text.size() - unit->name.size());
        if (digits.ends_with(' ')) digits.remove_suffix(1);
        const double bytes = to_number<double>(digits).value_or(-1) * unit->bytes;
        if (bytes >= 0 && bytes < 0x1p63) return static_cast<int64_t>(bytes);
    }
    throw is_not(text, "a size, such as 4096, 512MiB or 2GB");
}

std::pair<std::string, std::string> name_pair(const std::string& text) { return split(text, ',', "A,B"); }

std::pair<double, double> number_pair(const std::string& text) {
    const auto [first, second] = split(text, ',', "0.9,0.999");
    return {any_number(first), any_number(second)};
}

std::pair<std::string, int64_t> named_size(const std::string& text) {
    const auto [name, size] = split(text, '=', "NAME=16");
    return {name, positive_integer(size)};
}

std::pair<std::string, Extents> named_shape(const std::string& text) {
    const auto [name, sizes] = split(text, '=', "INPUT=16x128");
    Extents shape;
    for (size_t start = 0; start <= sizes.size();) {
        const size_t end = std::min(sizes.find('x', start), sizes.size());
        const auto extent = to_number<int64_t>(std::string_view(sizes).substr(start, end - start));
        if (extent.value_or(0) < 1) throw is_not(sizes, "a shape, such as 16x128");
        shape.push_back(*extent);
        start = end + 1;
    }
    return {name, shape};
}

size_t choice(const std::string& text, std::span<const std::string_view> names) {
    const auto found = std::ranges::find(names, text);
    if (found == names.end()) throw is_not(text, fmt::format("one of {}", fmt::join(names, ", ")));
    return found - names.begin();
}

}  // namespace ortrain
