#pragma once

// What the generated code of a Map reduces with. Every total is joined in an order that its shape fixes.

#include <scalar.cuh>

template <class Combine, class T, int n>
DEVICE Pack<T, 1> fold(const Pack<T, n>& totals) {
    T total = totals.at[0];
#pragma unroll
    for (int v = 1; v < n; ++v) total = Combine::join(total, totals.at[v]);
    return {{total}};
}

/// One for each thread, and the same for all the totals of that type.
template <class T, int threads = 256>
DEVICE T* shared_slots() {
    __shared__ T slots[threads];
    return slots;
}

/// Joins the totals of `lanes` threads that lie `spacing` apart, into the first. The whole block calls it.
template <class Combine, int lanes, int spacing, class T, int n>
DEVICE Pack<T, n> join_lanes(Pack<T, n> totals) {
    constexpr int reach = lanes * spacing;
#pragma unroll
    for (int distance = spacing; distance < reach && distance < 32; distance *= 2) {
#pragma unroll
        for (int v = 0; v < n; ++v)
            totals.at[v] = Combine::join(totals.at[v], shuffle_xor(totals.at[v], distance));
    }
    if constexpr (lanes > 1 && reach > 32) {
        constexpr int leap = spacing > 32 ? spacing : 32;
        Pack<T, n>* slots = shared_slots<Pack<T, n>>();
        __syncthreads();  // the last total may still be in them
        slots[threadIdx.x] = totals;
        __syncthreads();
        if (threadIdx.x % reach < spacing) {
#pragma unroll
            for (int other = leap; other < reach; other += leap)
                join_each<Combine>(totals, slots[threadIdx.x + other]);
        }
    }
    return totals;
}

// ---- For Maps with totals of their rows, in which `lanes` neighbouring threads share a row ----

/// Gives each of them the row's total. They are a power of two within a warp, or whole warps. The whole block
/// calls it.
template <class Combine, int lanes, class T>
DEVICE T join_row(T total) {
#pragma unroll
    for (int distance = 1; distance < lanes && distance < 32; distance *= 2) {
        // In the same order on both sides, so that they agree even on the sign of a zero.
        const T other = shuffle_xor(total, distance);
        total = threadIdx.x & distance ? Combine::join(other, total) : Combine::join(total, other);
    }
    if constexpr (lanes > 32) {
        T* warps = shared_slots<T, 32>();
        __syncthreads();  // the last total may still be in them
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = total;
        __syncthreads();
        const T* own = warps + threadIdx.x / lanes * (lanes / 32);
        total = own[0];
#pragma unroll
        for (int other = 1; other < lanes / 32; ++other) total = Combine::join(total, own[other]);
    }
    return total;
}

/// Joins what the same lane of each of the block's rows holds, into that of the first.
template <class Combine, int lanes, int places, class T, int n>
DEVICE Pack<T, n> join_places(Pack<T, n> totals) {
    if constexpr (places > 1) {
        Pack<T, n>* slots = shared_slots<Pack<T, n>, lanes * places>();
        __syncthreads();
        slots[threadIdx.x] = totals;
        __syncthreads();
        for (int place = 1; place < places && threadIdx.x < lanes; ++place)
            join_each<Combine>(totals, slots[place * lanes + threadIdx.x]);
    }
    return totals;
}

/// An item of which only the first `count` elements may be left in its row.
template <int n, class T>
DEVICE Pack<T, n> load_some(const T* from, i64 count, i64 stride, bool is_packed) {
    if (is_packed && count >= n) return load<n>(from);
    Pack<T, n> pack{};
#pragma unroll
    for (int v = 0; v < n; ++v) {
        if (v < count) pack.at[v] = from[v * stride];
    }
    return pack;
}

template <class T, int n>
DEVICE void store_some(T* to, const Pack<T, n>& pack, i64 count, i64 stride, bool is_packed) {
    if (is_packed && count >= n) return store(to, pack);
#pragma unroll
    for (int v = 0; v < n; ++v) {
        if (v < count) to[v * stride] = pack.at[v];
    }
}
