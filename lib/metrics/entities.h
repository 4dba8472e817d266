#pragma once

#include <span>
#include <string>

namespace ortrain {

/// Whether all are O, or like B-LOC and I-LOC, and so mark entities rather than single words.
bool are_entity_tags(std::span<const std::string> names);

}  // namespace ortrain
