#pragma once

#include "data/reading.h"

namespace ortrain {

/// Arrays are saved as the model takes them. This leaves out those of the inputs that are set, and gives the
/// others their examples on axis 0.
void put_examples_first(Reading& reading);

}  // namespace ortrain
