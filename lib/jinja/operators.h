#pragma once

#include "jinja/value.h"

/// Python's operators. Operands that they do not take are an Error.
namespace ortrain::jinja {

/// Arithmetic, a comparison, "in", or Jinja's "~".
Value apply_operator(std::string_view name, const Value& left, const Value& right);

bool is_less(const Value& left, const Value& right);

/// object[key]. Undefined where there is none.
Value item_of(const Value& object, const Value& key);

/// object[start:stop:step], each of which may be none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace ortrain::jinja
