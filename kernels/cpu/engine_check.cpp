#include <cmath>
#include <random>

#include "kernels/cpu/engine.h"

// The check that an engine passes before its first use. It takes about a millisecond.
namespace ortrain::cpu {
namespace {

/// Whole tiles and partial ones, in every engine.
constexpr int64_t m = 45;
constexpr int64_t k = 75;
constexpr int64_t n = 75;

/// A matrix of random numbers from -1 to 1, which bfloat16 holds exactly.
class Sample {
public:
    Sample(int64_t rows, int64_t columns, DType dtype, bool by_rows, std::minstd_rand& random)
        : values_(rows * columns), bytes_(values_.size()) {
        for (float& value : values_) value = static_cast<float>(random() % 511) / 256 - 255.0F / 256;
        const StoredMatrix lines = [&](int64_t count, int64_t length) {
            const StoredMatrix stored{
                reinterpret_cast<std::byte*>(bytes_.data()), dtype, {count, length}, {length, 1}};
            stored.write({values_.data(), count, length});
            return stored;
        }(by_rows ? rows : columns, by_rows ? columns : rows);
        matrix_ = by_rows ? lines : lines.transposed();
    }

    const StoredMatrix& matrix() const { return matrix_; }

private:
    std::vector<float> values_;
    std::vector<float> bytes_;
    StoredMatrix matrix_;
};

/// Returns c, after c = a b + c.
std::vector<float> multiply_add(const Engine& engine, const StoredMatrix& a, const StoredMatrix& b,
                                const StoredMatrix& c) {
    std::vector<float> strips(engine.strip_floats(m, k));
    std::vector<float> panels(engine.panel_floats(k, n));
    engine.multiply(engine.packed_a(a, strips.data()), engine.packed_b(b, panels.data()), c, c, {});
    std::vector<float> result(m * n);
    c.read({result.data(), m, n});
    return result;
}

bool agrees(const Engine& engine, DType dtype, bool by_rows) {
    std::minstd_rand random;
    const Sample a(m, k, dtype, by_rows, random);
    const Sample b(k, n, dtype, by_rows, random);
    std::minstd_rand again = random;
    const Sample c(m, n, dtype, true, random);
    const Sample wide_c(m, n, DType::F32, true, again);
    // These operands are exact in every engine, and their sums in float32. Only C's type rounds.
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
