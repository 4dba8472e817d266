#pragma once

#include "jinja/value.h"

/// Values as Python writes them, and back from JSON.
namespace ortrain::jinja {

Text str(const Value& value);

/// Escaped, unless it is markup already.
Text as_html(const Value& value);

/// The arguments of json.dumps.
struct JsonStyle {
    std::optional<std::string> indent;
    std::string item_separator = ", ";
    std::string key_separator = ": ";
    bool sort_keys = false;
    bool ensure_ascii = false;
};

Text to_json(const Value& value, const JsonStyle& style = {});

/// Every string in it gets that origin. Nothing where it is no JSON.
std::optional<Value> from_json(std::string_view json, Origin origin);

}  // namespace ortrain::jinja
