#pragma once

#include "python/native/call.h"

namespace ortrain::python {

void add_trainer(nb::module_& module);

}  // namespace ortrain::python
