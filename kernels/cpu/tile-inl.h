// Compiled once for each of Highway's targets.
#if defined(ORTRAIN_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ORTRAIN_TILE_INL_H
#undef ORTRAIN_TILE_INL_H
#else
#define ORTRAIN_TILE_INL_H
#endif

#include "kernels/cpu/tile.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
/// The vectors of a register's lanes.
namespace ortrain::cpu::HWY_NAMESPACE {

constexpr int64_t half_lanes = lanes / 2;
constexpr hn::Half<FloatTag> half_floats;
constexpr hn::Repartition<int64_t, FloatTag> longs;
constexpr hn::Repartition<double, FloatTag> doubles;

HWY_INLINE Floats fetch(const Tile& tile, int64_t row, int64_t column) {
    return hn::LoadU(floats, tile.at<float>(row, column));
}

}  // namespace ortrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
