#pragma once

#include "program/kernel.h"

namespace ortrain {

/// The least work that a kernel stands for, whichever provider runs it.
struct Cost {
    /// Of a kernel's GEMMs, at two for each multiply-add. Whatever else it computes counts as free.
    double flops = 0;

    /// Of its operands, with each element counted once.
    double bytes = 0;

    /// On a notional processor, for weighing one program against another.
    double seconds() const { return flops / 160e9 + bytes / 20e9 + 1e-6; }
};

Cost cost_of(const Kernel& kernel);

}  // namespace ortrain
