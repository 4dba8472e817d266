#pragma once

#include "ops/scan.h"
#include "program/rules.h"

namespace ortrain {

/// Whether a Scan becomes a kernel::Loop. Any other has a single step, or an empty operand. One that
/// would run for ever is an Error.
bool stays_a_loop(const Node& node);

/// Compiles the body once, whatever the length. Results that nothing reads are left out.
std::vector<View> lower_loop(const Site& site, const op::Scan& scan);

}  // namespace ortrain
