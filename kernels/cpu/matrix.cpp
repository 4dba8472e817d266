#include "kernels/cpu/matrix.h"

namespace ortrain::cpu {

void add_floats(const float* from, int64_t count, float* to) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

}  // namespace ortrain::cpu
