#pragma once

#include <array>
#include <cstddef>

#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/stored_matrix.h"

namespace ortrain::cpu {

/// Memory that will be needed next, to be drawn into the second-level cache a line at a time while the
/// processor computes. One core can have only a dozen lines on their way, so asking for all at once stalls
/// it.
class Lookahead {
    struct Run {
        const std::byte* line;
        int64_t step;
        int64_t lines;
    };

public:
    /// A place in the list, small enough to live in registers.
    class Cursor {
    public:
        Cursor() = default;
        explicit Cursor(const Run* run) : left_(*run), run_(run) {}

        [[gnu::always_inline]] void fetch(int64_t lines) {
            for (; lines > 0 && left_.lines > 0; --lines) {
                __builtin_prefetch(left_.line, 0, 2);
                left_.line += left_.step;
                if (--left_.lines == 0) left_ = *++run_;
            }
        }

    private:
        Run left_{};
        const Run* run_ = nullptr;
    };

    /// `rows` stretches of `bytes` each, `step` bytes apart. What the list has no room for is left out.
    void add(const void* start, int64_t rows, int64_t bytes, int64_t step) {
        if (rows <= 0 || bytes <= 0) return;
        const auto* first = static_cast<const std::byte*>(start);
        if (step >= 0 && step < bytes + cache_line) {
            add_run({first, cache_line, divide_up((rows - 1) * step + bytes, cache_line)});
        } else if (const int64_t lines = divide_up(bytes, cache_line); lines <= 4 && lines < rows) {
            for (int64_t i = 0; i < lines; ++i) add_run({first + i * cache_line, step, rows});
        } else {
            for (int64_t i = 0; i < rows && size_ < most_runs; ++i)
                add_run({first + i * step, cache_line, lines});
        }
    }

    void add(const Matrix& matrix) {
        const Matrix by_rows = matrix.lies_by_rows() ? matrix : matrix.transposed();
        add(by_rows.data, by_rows.rows, by_rows.columns * sizeof(float), by_rows.row_stride * sizeof(float));
    }

    /// Adds what to fetch during one row panel of a GEMM: the next row panel, and a share of what the caller
    /// needs next.
    void add_for_row_panel(const Matrix& a, const Matrix& c, Range rows, const Prefetch& prefetch) {
        const Range following = Range{0, c.rows}.after(rows);
        // By columns, a row panel begins in the cache lines where the previous one ended.
        if (prefetch.a && !following.empty())
            add(a.band(a.lies_by_rows() ? following : Range{following.end - 1, following.end}));
        if (prefetch.c) add(c.band(following));
        add_share(prefetch, rows, c.rows);
    }

    /// What to fetch during a row panel of a bf16 engine, whose addend is seldom C itself.
    void add_for_row_panel(const Matrix& a, const StoredMatrix& addend, const StoredMatrix& c, Range rows,
                           const Prefetch& prefetch) {
        const Range following = Range{0, c.rows.extent}.after(rows);
        if (prefetch.a) add(a.band(following));
        if (prefetch.c) add(c.band(following).footprint());
        if (prefetch.c && addend.data && addend.data != c.data && addend.rows.stride != 0)
            add(addend.band(following).footprint());
        add_share(prefetch, rows, c.rows.extent);
    }

    void clear() { lines_ = size_ = 0; }

    int64_t lines() const { return lines_; }

    Cursor start() {
        runs_[size_] = {};
        return Cursor(runs_.data());
    }

private:
    static constexpr int most_runs = 127;

    void add_share(const Prefetch& prefetch, Range rows, int64_t total_rows) {
        for (const Matrix& next : prefetch.next) {
            if (next.rows == 0) continue;
            const Matrix lines = next.lies_by_rows() ? next : next.transposed();
            // In floats, because dividing integers would take a tenth of a small GEMM's time.
            const float per_row = static_cast<float>(lines.rows) / total_rows;
            add(lines.band({__builtin_lrintf(rows.begin * per_row), __builtin_lrintf(rows.end * per_row)}));
        }
    }

    void add_run(const Run& run) {
        if (size_ == most_runs) return;
        runs_[size_++] = run;
        lines_ += run.lines;
    }

    std::array<Run, most_runs + 1> runs_;
    int size_ = 0;
    int64_t lines_ = 0;
};

}  // namespace ortrain::cpu
