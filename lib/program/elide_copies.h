#pragma once

#include "program/program.h"

namespace ortrain {

/// Lets attention write a result straight to where a Map would copy it, such as dq, dk and dv into the
/// gradient of their one projection. It comes after inline_maps, which does as much for the results of Maps.
void elide_copies(Program& program);

}  // namespace ortrain
