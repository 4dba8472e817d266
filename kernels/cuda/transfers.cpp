#include "kernels/cuda/transfers.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"

namespace ortrain::cuda {
namespace {

constexpr int64_t results_bytes = int64_t{4} << 20;
constexpr int64_t copy_alignment = 256;

/// Of each of the two buffers that uploads fill in turn: one crosses the bus while the host fills the other.
constexpr int64_t buffer_bytes = int64_t{4} << 20;

std::byte* within(void* memory, int64_t offset) { return static_cast<std::byte*>(memory) + offset; }

}  // namespace

Transfers::Transfers(cudaStream_t stream) : stream_(stream) {
    for (Buffer& buffer : buffers_)
        CHECKED(cudaHostAlloc, buffer.pinned.slot(), buffer_bytes, cudaHostAllocDefault);
    CHECKED(cudaHostAlloc, results_.slot(), results_bytes, cudaHostAllocDefault);
}

Transfers::~Transfers() { cudaStreamSynchronize(stream_); }

void Transfers::upload(std::span<const std::byte> from_host, std::byte* to) {
    for (int64_t done = 0; done < std::ssize(from_host); done += buffer_bytes)
        upload_within_buffer(from_host.subspan(done, std::min(std::ssize(from_host) - done, buffer_bytes)),
                             to + done);
}

void Transfers::upload_within_buffer(std::span<const std::byte> from_host, std::byte* to) {
    const int64_t size = std::ssize(from_host);
    if (filled_ + size > buffer_bytes) switch_buffers();
    std::byte* pinned = within(buffers_[current_].pinned, filled_);
    filled_ = align_up(filled_ + size, copy_alignment);
    std::ranges::copy(from_host, pinned);
    CHECKED(cudaMemcpyAsync, to, pinned, size, cudaMemcpyHostToDevice, stream_);
}

void Transfers::switch_buffers() {
    CHECKED(cudaEventRecord, buffers_[current_].emptied, stream_);
    buffers_[current_].is_busy = true;
    current_ = 1 - current_;
    filled_ = 0;
    if (std::exchange(buffers_[current_].is_busy, false))
        CHECKED(cudaEventSynchronize, buffers_[current_].emptied);
}

void Transfers::start_download(const std::byte* from, std::span<std::byte> to_host) {
    while (!to_host.empty()) {
        const int64_t size = std::min<int64_t>(std::ssize(to_host), results_bytes);
        if (results_filled_ + size > results_bytes) wait();
        std::byte* pinned = within(results_, results_filled_);
        results_filled_ = align_up(results_filled_ + size, copy_alignment);

        CHECKED(cudaMemcpyAsync, pinned, from, size, cudaMemcpyDeviceToHost, stream_);
        downloads_.push_back({from, pinned, to_host.first(size)});
        to_host = to_host.subspan(size);
        from += size;
    }
}

void Transfers::wait() {
    const cudaError_t status = cudaStreamSynchronize(stream_);
    if (status == cudaSuccess) {
        for (const Download& download : downloads_)
            std::copy_n(download.pinned, download.to_host.size(), download.to_host.begin());
    }
    downloads_.clear();
    results_filled_ = 0;
    check(status, "cudaStreamSynchronize");
    for (Buffer& buffer : buffers_) buffer.is_busy = false;
    filled_ = 0;
}

void Transfers::forget(std::span<const std::byte> memory) {
    std::erase_if(downloads_, [&](const Download& download) {
        return download.from >= memory.data() && download.from < memory.data() + memory.size();
    });
}

}  // namespace ortrain::cuda
