#include <algorithm>

#include "base/error.h"
#include "jinja/builtins.h"

namespace ortrain::jinja {

const Value* Arguments::find(size_t place, std::string_view name) const {
    return place < positional.size() ? &positional[place] : named.find(name);
}

const Value& Arguments::get(size_t place, std::string_view name) const {
    if (const Value* value = find(place, name)) return *value;
    throw bad_input("the argument '{}' is missing", name);
}

Value Arguments::get(size_t place, std::string_view name, const Value& fallback) const {
    const Value* value = find(place, name);
    return value ? *value : fallback;
}

std::optional<std::string_view> Arguments::text_or_none(size_t place, std::string_view name) const {
    const Value* value = find(place, name);
    return value && !value->is<None>() ? std::optional(value->text().view()) : std::nullopt;
}

Arguments Arguments::after(size_t count) const {
    return {{positional.begin() + std::min(count, positional.size()), positional.end()}, named};
}

}  // namespace ortrain::jinja
