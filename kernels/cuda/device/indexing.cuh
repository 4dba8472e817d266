#pragma once

// The kernels that work along the middle axis of [outer, n, inner].

#include <lookup.cuh>
#include <scalar.cuh>

template <class T>
struct Lines {
    T* data;
    i64 outer, n, inner;
    i64 outer_stride, stride, inner_stride;

    DEVICE T* at(i64 o, i64 j, i64 i) const {
        return data + o * outer_stride + j * stride + i * inner_stride;
    }
};

/// Where an item lies, if each covers `width` elements of the inner axis.
struct Item {
    i64 o, j, i;

    DEVICE Item(i64 item, i64 n, i64 inner, int width)
        : o(item / (inner / width) / n), j(item / (inner / width) % n), i(item % (inner / width) * width) {}
};

template <int width, class T>
DEVICE void gather_lines(Lines<const T> table, const i64* indices, i64 stride, Lines<T> y, BadIndex* report,
                         i64 origin) {
    const auto [o, j, i] = Item(thread_in_grid(), y.n, y.inner, width);
    if (o >= y.outer) return;
    const i64 place = resolve_index(indices[j * stride], table.n, report, origin);
    store(y.at(o, j, i), place < 0 ? Pack<T, width>{} : load<width>(table.at(o, place, i)));
}

/// The first of the sorted keys that is at least `bound`.
DEVICE i64 search(const u64* keys, i64 first, i64 last, u64 bound) {
    while (first < last) {
        const i64 middle = (first + last) / 2;
        if (keys[middle] < bound)
            first = middle + 1;
        else
            last = middle;
    }
    return first;
}

/// The sorted updates come in runs of this many. One that is all for one place is combined on its own, so
/// that a place with thousands, such as the padding's row of an embedding, is not left to one thread.
constexpr i64 run_length = 64;

/// `runs` is [outer, n / run_length, inner].
template <class Combine, int width, class T>
DEVICE void combine_runs(Lines<const T> updates, const u64* keys, u64 key_count, Lines<Wide<T>> runs) {
    const auto [o, run, i] = Item(thread_in_grid(), runs.n, runs.inner, width);
    if (o >= runs.outer) return;
    const u64* own = keys + run * run_length;
    if (own[run_length - 1] == no_key || own[0] / key_count != own[run_length - 1] / key_count) return;
    auto totals = cast_each<Wide<T>>(load<width>(updates.at(o, own[0] % key_count, i)));
#pragma unroll 9
    for (int j = 1; j < run_length; ++j)
        join_each<Combine>(totals, load<width>(updates.at(o, own[j] % key_count, i)));
    store(runs.at(o, run, i), totals);
}

/// The thread of a place's first update takes in all of them, in their order, so nothing depends on timing.
template <class Combine, int width, class T>
DEVICE void scatter_lines(Lines<const T> updates, const u64* keys, u64 key_count, Lines<const Wide<T>> runs,
                          Lines<T> y) {
    const auto [o, first, i] = Item(thread_in_grid(), updates.n, y.inner, width);
    if (o >= y.outer || keys[first] == no_key) return;
    const u64 place = keys[first] / key_count;
    if (first > 0 && keys[first - 1] / key_count == place) return;

    const u64 bound = (place + 1) * key_count;
    const bool alone = first + 1 == updates.n || keys[first + 1] >= bound;
    const i64 last = alone ? first + 1 : search(keys, first, updates.n, bound);
    auto totals = cast_each<Wide<T>>(load<width>(y.at(o, place, i)));
    const auto take = [&](i64 from, i64 to) {
#pragma unroll 8
        for (i64 j = from; j < to; ++j)
            join_each<Combine>(totals, load<width>(updates.at(o, keys[j] % key_count, i)));
    };
    const i64 first_run = (first + run_length - 1) / run_length;
    const i64 last_run = smaller(last / run_length, runs.n);
    if (first_run < last_run) {
        take(first, first_run * run_length);
#pragma unroll 8
        for (i64 run = first_run; run < last_run; ++run)
            join_each<Combine>(totals, load<width>(runs.at(o, run, i)));
    }
    take(first_run < last_run ? last_run * run_length : first, last);
    store(y.at(o, place, i), cast_each<T>(totals));
}

/// A thread to a line.
template <class Combine, class T>
DEVICE void cumulate_lines(Lines<const T> x, Lines<T> y) {
    const Item line(thread_in_grid(), 1, x.inner, 1);
    if (line.o >= x.outer) return;
    using Total = typename Choice<is_real<Wide<T>>, double, T>::Type;  // a line may be long
    Total total = Combine::template identity<Total>();
    for (i64 j = 0; j < x.n; ++j) {
        total = Combine::join(total, cast<Total>(*x.at(line.o, j, line.i)));
        *y.at(line.o, j, line.i) = cast<T>(total);
    }
}

template <bool largest, class T>
struct Candidate {
    T value;
    i64 place;  ///< -1 for none

    DEVICE bool precedes(const Candidate& other) const {
        if (place < 0 || other.place < 0) return place >= 0;
        if (ranks_above(value, other.value)) return largest;
        return ranks_above(other.value, value) ? !largest : place < other.place;
    }
};

/// A warp to a line, which it passes over once for each result.
template <bool largest, class T>
DEVICE void rank_lines(Lines<const T> x, Lines<i64> places) {
    const Item line(thread_in_grid() / 32, 1, x.inner, 1);
    if (line.o >= x.outer) return;
    using Entry = Candidate<largest, Wide<T>>;
    Entry taken{0, -1};
    for (i64 rank = 0; rank < places.n; ++rank) {
        Entry best{0, -1};
        for (i64 j = threadIdx.x % 32; j < x.n; j += 32) {
            const Entry next{widen(*x.at(line.o, j, line.i)), j};
            if ((rank == 0 || taken.precedes(next)) && next.precedes(best)) best = next;
        }
        for (int bits = 1; bits < 32; bits *= 2) {
            const Entry other{shuffle_xor(best.value, bits), shuffle_xor(best.place, bits)};
            if (other.precedes(best)) best = other;
        }
        taken = best;
        if (threadIdx.x % 32 == 0) *places.at(line.o, rank, line.i) = taken.place;
    }
}
