#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/cpu/engine.h"

// The check that an engine passes before its first use.
namespace ortrain::cpu {
namespace {

/// Whole tiles and partial ones, in every engine.
constexpr int64_t m = 45;
constexpr int64_t k = 75;
constexpr int64_t n = 75;

/// A matrix of random multiples of 1/256 between -1 and 1, which every engine holds exactly.
class Sample {
public:
    Sample(int64_t rows, int64_t columns, DType dtype, bool by_rows, int seed) : memory_(rows * columns) {
        std::minstd_rand random(seed);
        std::vector<float> values(rows * columns);
        for (float& value : values) value = (static_cast<float>(random() % 511) - 255) / 256;
        const Matrix lines =
            by_rows ? Matrix{values.data(), rows, columns} : Matrix{values.data(), columns, rows};
        const StoredMatrix stored{reinterpret_cast<std::byte*>(memory_.data()),
                                  dtype,
                                  {lines.rows, lines.columns},
                                  {lines.columns, 1}};
        stored.write(lines);
        matrix_ = by_rows ? stored : stored.transposed();
    }

    const StoredMatrix& matrix() const { return matrix_; }

private:
    std::vector<float> memory_;
    StoredMatrix matrix_;
};

/// Returns c, after c = a b + c.
std::vector<float> multiply_add(const Engine& engine, const StoredMatrix& a, const StoredMatrix& b,
                                const StoredMatrix& c) {
    std::vector<float> packed_a(engine.packed_a_floats(m, k));
    std::vector<float> packed_b(engine.packed_b_floats(k, n));
    engine.multiply(engine.packed_a(a, packed_a.data()), engine.packed_b(b, packed_b.data()), c, c, {});
    std::vector<float> result(m * n);
    c.read({result.data(), m, n});
    return result;
}

bool agrees(const Engine& engine, DType dtype, bool by_rows) {
    const Sample a(m, k, dtype, by_rows, 1);
    const Sample b(k, n, dtype, by_rows, 2);
    const Sample c(m, n, dtype, true, 3);
    const Sample wide_c(m, n, DType::F32, true, 3);
    // The sums are exact in float32, so only C's type rounds.
    const float tolerance = dtype == DType::F32 ? 0 : 0x1p-8F;
    return std::ranges::equal(multiply_add(engine, a.matrix(), b.matrix(), c.matrix()),
                              multiply_add(float32_engine, a.matrix(), b.matrix(), wide_c.matrix()),
                              [&](float got, float wanted) {
                                  return std::abs(got - wanted) <= tolerance * std::abs(wanted) + 1e-4F;
                              });
}

}  // namespace

bool passes_self_check(const Engine& engine) {
    return agrees(engine, DType::F32, true) && agrees(engine, DType::F32, false) &&
           agrees(engine, DType::BF16, true) && agrees(engine, DType::BF16, false);
}

}  // namespace ortrain::cpu
