#include "kernels/cpu/engine.h"

// What all engines share, and the float32 engine's entry.
namespace ortrain::cpu {
namespace {

bool is_float32_or_bf16(const StoredMatrix& matrix) {
    return matrix.dtype == DType::F32 || matrix.dtype == DType::BF16;
}

/// The bf16 engines pack whole squares of words.
int64_t padded(const Engine& engine, int64_t extent) {
    return engine.is_float32() ? extent : align_up(extent, line_floats);
}

int64_t a_word_floats(const Engine& engine, int64_t rows, int64_t depth) {
    return padded(engine, align_up(rows, engine.mr)) * odd_stride(engine.words(depth));
}

/// Visits (the block in float32, its rows, its columns). Blocks are widened in the first-level cache.
void for_each_widened_block(const StoredMatrix& matrix, const auto& visit) {
    const Range rows{0, matrix.rows.extent};
    const Range columns{0, matrix.columns.extent};
    if (matrix.is_plain()) return visit(matrix.plain(), rows, columns);

    constexpr int64_t side = 64;
    alignas(cache_line) std::array<float, room_for(side, side)> room;
    for (Range i = rows.first(side); !i.empty(); i = rows.after(i)) {
        for (Range j = columns.first(side); !j.empty(); j = columns.after(j))
            visit(matrix.block(i, j).as_matrix(room.data()), i, j);
    }
}

void pack_float_a(const StoredMatrix& a, const PackedA& into) {
    if (a.columns.is_contiguous()) return a.read(into.words);
    for_each_widened_block(a, [&](const Matrix& block, Range rows, Range columns) {
        (block.lies_by_rows() ? copy : transpose_copy)(block, into.words.block(rows, columns));
    });
}

void pack_float_b(const StoredMatrix& b, const PackedB& into) {
    for_each_widened_block(b, [&](const Matrix& block, Range rows, Range columns) {
        pack(block, into.some_columns(columns).from_row(rows.begin));
    });
}

void multiply_floats(const PackedA& a, const PackedB& b, const StoredMatrix& addend, const StoredMatrix& c,
                     const Prefetch& prefetch) {
    multiply(a.words, b, addend.plain(), c.plain(), prefetch);
}

}  // namespace

constexpr Engine float32_engine{.name = "float32",
                                .mr = max_mr,
                                .pack_a = pack_float_a,
                                .pack_b = pack_float_b,
                                .multiply = multiply_floats};

bool Engine::packs(const StoredMatrix& matrix) const {
    return is_float32() ||
           (is_float32_or_bf16(matrix) && (matrix.rows.is_contiguous() || matrix.columns.is_contiguous()));
}

bool Engine::writes(const StoredMatrix& matrix) const {
    return matrix.columns.is_contiguous() && (is_float32() ? matrix.is_plain() : is_float32_or_bf16(matrix));
}

int64_t Engine::packed_a_floats(int64_t rows, int64_t depth) const {
    return a_word_floats(*this, rows, depth) + (is_float32() ? 0 : padded(*this, align_up(rows, mr)));
}

int64_t Engine::packed_b_floats(int64_t depth, int64_t columns) const {
    return PackedB::floats_for(padded(*this, words(depth)) + (is_float32() ? 0 : 1), columns);
}

PackedA Engine::a_layout(int64_t rows, int64_t depth, float* room) const {
    return {{room, rows, words(depth), odd_stride(words(depth))}, room + a_word_floats(*this, rows, depth)};
}

PackedB Engine::b_layout(int64_t depth, int64_t columns, float* room) const {
    const int64_t rows = padded(*this, words(depth));
    return {room, rows, columns, is_float32() ? nullptr : room + PackedB::floats_for(rows, columns)};
}

PackedA Engine::packed_a(const StoredMatrix& a, float* room) const {
    if (is_float32() && a.is_plain()) return {a.plain()};
    const PackedA packed = a_layout(a.rows.extent, a.columns.extent, room);
    pack_a(a, packed);
    return packed;
}

PackedB Engine::packed_b(const StoredMatrix& b, float* room) const {
    const PackedB packed = b_layout(b.rows.extent, b.columns.extent, room);
    pack_b(b, packed);
    return packed;
}

}  // namespace ortrain::cpu
