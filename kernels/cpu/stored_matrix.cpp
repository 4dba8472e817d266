#include "kernels/cpu/stored_matrix.h"

#include "kernels/cpu/tile.h"

namespace ortrain::cpu {
namespace {

/// Visits (the stored tile, the copy's tile, their rows) until the whole of both is covered.
template <class Visit>
void for_each_tile(const StoredMatrix& stored, const Matrix& copy, const Visit& visit) {
    const int64_t bytes = stored.element_bytes();
    const auto visit_rows = [&](int64_t stored_row, int64_t row, int64_t count) {
        const int64_t step = stored.rows.stride * bytes;
        visit(Tile{stored.data + stored_row * step, step, stored.columns.stride * bytes},
              Tile{reinterpret_cast<std::byte*>(copy.at(row, 0)), copy.row_stride * float_bytes, float_bytes},
              count);
    };
    if (!stored.rows.picks) return visit_rows(0, 0, copy.rows);
    for (int64_t row = 0, count = 0; row < copy.rows; row += count) {
        const int64_t* picks = stored.rows.picks + row;
        for (count = 1; row + count < copy.rows && picks[count] == picks[0] + count;) ++count;
        visit_rows(picks[0], row, count);
    }
}

bool lies_by_rows(const StoredMatrix& matrix) { return matrix.rows.picks || matrix.columns.is_contiguous(); }

}  // namespace

StoredMatrix StoredMatrix::of(const View& view) {
    const int last = view.rank() - 1;
    return {nullptr,
            view.dtype,
            {view.shape[last - 1], view.strides[last - 1]},
            {view.shape[last], view.shape[last] == 1 ? 1 : view.strides[last]}};
}

Matrix StoredMatrix::footprint() const {
    if (!data || rows.extent <= 0 || columns.extent <= 0) return {};
    if (columns.picks) return transposed().footprint().transposed();
    if (rows.picks) {
        const StoredMatrix all{data, dtype, {0, rows.stride}, columns};
        return all
            .band({rows.picks[0], std::min(rows.picks[rows.extent - 1] + 1, rows.picks[0] + 2 * rows.extent)})
            .footprint();
    }
    if (dtype == DType::F32) return plain();
    if (!lies_by_rows(*this)) return rows.stride == 1 ? transposed().footprint().transposed() : Matrix{};
    return {as_floats(data), rows.extent, divide_up(columns.extent, 2), rows.stride / 2};
}

Matrix StoredMatrix::as_matrix(float* room) const {
    if (is_plain()) return plain();
    const StoredMatrix lines = lies_by_rows(*this) ? *this : transposed();
    const Matrix copy{room, lines.rows.extent, lines.columns.extent, odd_stride(lines.columns.extent)};
    lines.read(copy);
    return lies_by_rows(*this) ? copy : copy.transposed();
}

void StoredMatrix::read(const Matrix& into) const {
    const TileLoop load = VectorLoops::best().load(dtype);
    for_each_tile(*this, into, [&](Tile stored, Tile copy, int64_t count) {
        load({copy, {stored}, count, into.columns});
    });
}

void StoredMatrix::write(const Matrix& from) const {
    const TileLoop store = VectorLoops::best().store(dtype);
    for_each_tile(*this, from, [&](Tile stored, Tile copy, int64_t count) {
        store({stored, {copy}, count, from.columns});
    });
}

}  // namespace ortrain::cpu
