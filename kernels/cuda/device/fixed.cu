// The kernels that depend on no type or shape, which nvcc compiles when ortrain is built.

#include <lookup.cuh>

/// Philox4x32-10, as kernel::Random defines it. A thread makes four numbers.
extern "C" __global__ void __launch_bounds__(256)
    draw_uniform(const i64* seed, const i64* step, i64 stream, i64 first, i64 count, float* numbers) {
    const i64 start = 4 * thread_in_grid();
    if (start >= count) return;
    const u64 block = (first + start) / 4;
    u32 words[4] = {u32(block), u32(block >> 32), u32(stream), u32(*step)};
    u32 keys[2] = {u32(*seed), u32(u64(*seed) >> 32)};
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const u64 left = u64(0xD2511F53) * words[0];
        const u64 right = u64(0xCD9E8D57) * words[2];
        words[0] = u32(right >> 32) ^ words[1] ^ keys[0];
        words[1] = u32(right);
        words[2] = u32(left >> 32) ^ words[3] ^ keys[1];
        words[3] = u32(left);
        keys[0] += 0x9E3779B9;
        keys[1] += 0xBB67AE85;
    }
    Pack<float, 4> drawn;
#pragma unroll
    for (int v = 0; v < 4; ++v) drawn.at[v] = float(words[v] >> 8) * 0x1p-24F;
    if (start + 4 <= count && u64(numbers) % sizeof(drawn) == 0) {
        *reinterpret_cast<Pack<float, 4>*>(numbers + start) = drawn;
        return;
    }
#pragma unroll
    for (int v = 0; v < 4; ++v) {
        if (start + v < count) numbers[start + v] = drawn.at[v];
    }
}

// ---- Widening a batch that came as bytes ----

constexpr int bytes_per_thread = 8;

/// A block's threads take neighbouring elements in each turn, and have all their loads in flight at once.
template <class Bits>
DEVICE void look_up(const u8* bytes, i64 count, const void* table, u32 channels, u32 run, void* values) {
    const i64 first = i64(blockIdx.x) * blockDim.x * bytes_per_thread + threadIdx.x;
    const u32 place = first % (i64(channels) * run);
    Bits found[bytes_per_thread] = {};
#pragma unroll
    for (u32 k = 0; k < bytes_per_thread; ++k) {
        const i64 at = first + k * blockDim.x;
        const u32 channel = (place + k * blockDim.x) / run % channels;
        if (at < count) found[k] = static_cast<const Bits*>(table)[256 * channel + bytes[at]];
    }
#pragma unroll
    for (u32 k = 0; k < bytes_per_thread; ++k) {
        const i64 at = first + k * blockDim.x;
        if (at < count) static_cast<Bits*>(values)[at] = found[k];
    }
}

/// StagingBuffer::copy_through, for entries of `width` bytes. An image has fewer than 2^31 samples.
extern "C" __global__ void __launch_bounds__(256)
    look_up_bytes(const u8* bytes, i64 count, const void* table, i64 width, i64 channels, i64 run,
                  void* values) {
    if (width == 2) look_up<u16>(bytes, count, table, channels, run, values);
    if (width == 4) look_up<u32>(bytes, count, table, channels, run, values);
    if (width == 8) look_up<u64>(bytes, count, table, channels, run, values);
}

// ---- A bitonic sort of a Scatter's keys, whose count is a power of two ----
//
// Runs of `run` keys rise and fall in turn, and two of them merge by comparing keys at ever smaller
// distances. A block does the distances within its own keys, two to a thread, in shared memory.

constexpr int most_sorting_threads = 1024;

/// `base` is the position of keys[0] among all the keys.
DEVICE void order_pair(u64* keys, i64 base, i64 pair, i64 distance, i64 run) {
    const i64 low = 2 * pair - (pair & (distance - 1));
    const u64 a = keys[low];
    const u64 b = keys[low + distance];
    if ((a > b) != (((base + low) & run) == 0)) return;
    keys[low] = b;
    keys[low + distance] = a;
}

DEVICE void merge_in_block(u64* held, i64 run) {
    for (int distance = run / 2 < blockDim.x ? run / 2 : blockDim.x; distance > 0; distance /= 2) {
        __syncthreads();
        order_pair(held, 2 * i64(blockIdx.x) * blockDim.x, threadIdx.x, distance, run);
    }
}

extern "C" __global__ void __launch_bounds__(1024)
    sort_blocks(const i64* indices, i64 stride, i64 count, i64 extent, u64* keys, BadIndex* report,
                i64 origin) {
    __shared__ u64 held[2 * most_sorting_threads];
    const u64 key_count = 2 * u64(gridDim.x) * blockDim.x;
    for (int k = 0; k < 2; ++k) {
        const i64 position = 2 * thread_in_grid() + k;
        const i64 place =
            position < count ? resolve_index(indices[position * stride], extent, report, origin) : -1;
        held[2 * threadIdx.x + k] = place < 0 ? no_key : place * key_count + position;
    }
    for (int run = 2; run <= 2 * blockDim.x; run *= 2) merge_in_block(held, run);
    __syncthreads();
    for (int k = 0; k < 2; ++k) keys[2 * thread_in_grid() + k] = held[2 * threadIdx.x + k];
}

extern "C" __global__ void __launch_bounds__(1024) merge_across_blocks(u64* keys, i64 distance, i64 run) {
    order_pair(keys, 0, thread_in_grid(), distance, run);
}

extern "C" __global__ void __launch_bounds__(1024) merge_blocks(u64* keys, i64 run) {
    __shared__ u64 held[2 * most_sorting_threads];
    for (int k = 0; k < 2; ++k) held[2 * threadIdx.x + k] = keys[2 * thread_in_grid() + k];
    merge_in_block(held, run);
    __syncthreads();
    for (int k = 0; k < 2; ++k) keys[2 * thread_in_grid() + k] = held[2 * threadIdx.x + k];
}
