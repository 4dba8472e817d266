#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/sizes.h"

/// Parsers of the values that options take. Each throws an Error that says what it wants.
namespace ortrain {

std::string any_text(const std::string& text);
int64_t any_integer(const std::string& text);
int64_t positive_integer(const std::string& text);
uint64_t unsigned_integer(const std::string& text);
double any_number(const std::string& text);
double non_negative_number(const std::string& text);
double positive_number(const std::string& text);
double fraction(const std::string& text);                                ///< from 0 to 1
int64_t byte_size(const std::string& text);                              ///< 4096, 512MiB, 1.5GB
std::pair<std::string, std::string> name_pair(const std::string& text);  ///< A,B
std::pair<double, double> number_pair(const std::string& text);          ///< 0.9,0.999
std::pair<std::string, int64_t> named_size(const std::string& text);     ///< NAME=16
std::pair<std::string, Extents> named_shape(const std::string& text);    ///< NAME=16x128

/// The position of the text among the names.
size_t choice(const std::string& text, std::span<const std::string_view> names);

template <class Enum>
struct EnumParser {
    std::span<const std::string_view> names;

    Enum operator()(const std::string& text) const { return static_cast<Enum>(choice(text, names)); }
};

/// A parser for an enum, from its names in order.
template <class Enum>
EnumParser<Enum> one_of(std::span<const std::string_view> names) {
    return {names};
}

}  // namespace ortrain
