#pragma once

#include "text/pattern.h"
#include "text/text.h"

namespace ortrain::text {

/// Rewrites text before it is split into words.
using Normalizer = std::function<Text(TextView)>;

Text normalize(TextView text, std::span<const Normalizer> steps);

/// Drops control characters, and turns every kind of space into the plain one.
Text clean(TextView text);

/// Puts spaces round each Chinese character, which makes it a word.
Text space_ideographs(TextView text);

Text lower_case(TextView text);

Normalizer normal_form(NormalForm form);
Normalizer dropping(bool (*is_dropped)(char32_t));
Normalizer replacing(Pattern pattern, std::string replacement);
Normalizer stripping(bool left, bool right);
Normalizer prepending(std::string prefix);

}  // namespace ortrain::text
