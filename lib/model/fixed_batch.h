#pragma once

#include "data/spec.h"
#include "model/module.h"

namespace ortrain {

/// What keeps a module that was exported for one example from taking a batch, as Batching::Freed. Nothing
/// where the examples provably never meet, and each comes out as it does alone.
std::optional<std::string> why_not_freed(const Module& module, std::span<const FieldSpec> examples);

}  // namespace ortrain
