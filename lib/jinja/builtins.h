#pragma once

#include "jinja/value.h"

/// What a template can call. A name that ortrain lacks is Unsupported.
namespace ortrain::jinja {

struct Arguments {
    List positional;
    Dict named;

    /// The parameter at that place, or of that name. Without a fallback, a missing one is an Error.
    const Value& get(size_t place, std::string_view name) const;
    Value get(size_t place, std::string_view name, const Value& fallback) const;

    /// Nothing where it is missing, or none.
    std::optional<std::string_view> text_or_none(size_t place, std::string_view name) const;

    /// Null where it is missing.
    const Value* find(size_t place, std::string_view name) const;

    /// Without the first few.
    Arguments after(size_t count) const;
};

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool passes_test(std::string_view name, const Value& value, const Arguments& arguments);

bool has_method(const Value& object, std::string_view name);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);

bool is_function(std::string_view name);
Value call_function(std::string_view name, const Arguments& arguments);

}  // namespace ortrain::jinja
