#include "kernels/mpi/collectives.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <thread>

#include "base/error.h"

namespace ortrain::mpi {
namespace {

/// Open MPI counts elements in an int.
constexpr int64_t most_elements = std::numeric_limits<int>::max();

int as_count(int64_t elements) {
    if (elements <= most_elements) return static_cast<int>(elements);
    throw unsupported(
        "MPI cannot divide an array of {} elements among the ranks; leave out --shard-optimizer and "
        "--reduce-dtype bf16",
        elements);
}

float widen(uint16_t bf16) { return std::bit_cast<float>(uint32_t{bf16} << 16); }

/// To the nearest, and ties to even. A sum of bfloat16s that is NaN has no low bits that could carry.
uint16_t round_to_bf16(float sum) {
    const auto bits = std::bit_cast<uint32_t>(sum);
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

/// Adds up the rows of a matrix in float32, in their order.
void sum_rows(const uint16_t* matrix, int64_t rows, int64_t columns, uint16_t* result) {
    constexpr int64_t block = 1024;
    for (int64_t first = 0; first < columns; first += block) {
        const int64_t width = std::min(block, columns - first);
        std::array<float, block> sums{};
        for (int64_t row = 0; row < rows; ++row) {
            const uint16_t* terms = matrix + row * columns + first;
#pragma omp simd
            for (int64_t i = 0; i < width; ++i) sums[i] += widen(terms[i]);
        }
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) result[first + i] = round_to_bf16(sums[i]);
    }
}

std::vector<int> even_shares(int count, int ranks) {
    std::vector<int> shares(ranks, count / ranks);
    std::fill_n(shares.begin(), count % ranks, count / ranks + 1);
    return shares;
}

}  // namespace

HostCollectives::Layout::Layout(std::vector<int> of_ranks)
    : counts(std::move(of_ranks)), starts(counts.size()) {
    as_count(std::accumulate(counts.begin(), counts.end(), int64_t{0}));
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
}

// An error in mid-step frees the arena, to which the heartbeat's next call would deliver the result.
HostCollectives::~HostCollectives() {
    if (request_) mpi_.halt();
}

void HostCollectives::start(CollectiveKind kind, DType dtype, const std::byte* from, std::byte* to,
                            int64_t count) {
    const Handle type = dtype == DType::F64 ? mpi_.float64 : dtype == DType::F32 ? mpi_.float32 : mpi_.uint16;
    if (kind == CollectiveKind::AllGather) {
        const int share = as_count(count) / ranks_.count;
        request_ = mpi_.create(mpi_.iallgather, from, share, type, to, share, type, mpi_.comm_world);
    } else if (dtype == DType::BF16) {
        queue_bf16_sum(kind, from, to, as_count(count));
    } else if (kind == CollectiveKind::ReduceScatter) {
        const int share = as_count(count) / ranks_.count;
        request_ = mpi_.create(mpi_.ireduce_scatter_block, from, to, share, type, mpi_.sum, mpi_.comm_world);
    } else {
        queue_all_reduce(to, count, size_of(dtype), type, mpi_.sum);
    }
    progress();
}

void HostCollectives::progress() {
    while (!request_ || mpi_.is_complete(*request_)) {
        request_.reset();
        if (stages_.empty()) return;
        request_ = stages_.front()();
        stages_.pop_front();
    }
}

void HostCollectives::finish() {
    const RankMonitor::Wait wait(monitor_);
    for (progress(); request_; progress()) std::this_thread::yield();
}

void HostCollectives::queue_all_reduce(std::byte* array, int64_t count, int64_t width, Handle type,
                                       Handle operation) {
    for (int64_t first = 0; first < count; first += most_elements) {
        const int piece = as_count(std::min(most_elements, count - first));
        stages_.emplace_back([=, this] {
            return mpi_.create(mpi_.iallreduce, mpi_.in_place, array + first * width, piece, type, operation,
                               mpi_.comm_world);
        });
    }
}

// MPI cannot add bfloat16, and with an operation of ours MPICH would send the whole array log2(ranks) times.
// So each rank fetches all terms of its share and adds them, which also rounds only once.
void HostCollectives::queue_bf16_sum(CollectiveKind kind, const std::byte* from, std::byte* to, int count) {
    shares_ = Layout(even_shares(count, ranks_.count));
    const int share = shares_.counts[ranks_.rank];
    terms_layout_ = Layout(std::vector(ranks_.count, share));
    if (std::ssize(terms_) < terms_layout_.total()) terms_ = std::vector<uint16_t>(terms_layout_.total());
    const bool gathers = kind == CollectiveKind::AllReduce;
    uint16_t* const sums = reinterpret_cast<uint16_t*>(to) + (gathers ? shares_.starts[ranks_.rank] : 0);

    request_ = mpi_.create(mpi_.ialltoallv, from, shares_.counts.data(), shares_.starts.data(), mpi_.uint16,
                           terms_.data(), terms_layout_.counts.data(), terms_layout_.starts.data(),
                           mpi_.uint16, mpi_.comm_world);
    stages_.emplace_back([=, this]() -> std::optional<Handle> {
        sum_rows(terms_.data(), ranks_.count, share, sums);
        if (!gathers) return std::nullopt;
        return mpi_.create(mpi_.iallgatherv, mpi_.in_place, share, mpi_.uint16, to, shares_.counts.data(),
                           shares_.starts.data(), mpi_.uint16, mpi_.comm_world);
    });
}

void HostCollectives::bitwise_or(std::span<std::byte> bytes) {
    queue_all_reduce(bytes.data(), std::ssize(bytes), 1, mpi_.byte, mpi_.bitwise_or);
    finish();
}

std::vector<std::string> HostCollectives::all_gather(const std::string& mine) {
    const int length = as_count(std::ssize(mine));
    std::vector<int> lengths(ranks_.count);
    request_ =
        mpi_.create(mpi_.iallgather, &length, 1, mpi_.int32, lengths.data(), 1, mpi_.int32, mpi_.comm_world);
    finish();

    const Layout layout(std::move(lengths));
    std::string all(layout.total(), ' ');
    request_ = mpi_.create(mpi_.iallgatherv, mine.data(), length, mpi_.byte, all.data(), layout.counts.data(),
                           layout.starts.data(), mpi_.byte, mpi_.comm_world);
    finish();

    std::vector<std::string> texts;
    for (int rank = 0; rank < ranks_.count; ++rank)
        texts.push_back(all.substr(layout.starts[rank], layout.counts[rank]));
    return texts;
}

}  // namespace ortrain::mpi
