#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/cuda/status.h"

namespace ortrain::cuda {

using PinnedMemory = Owned<void*, cudaFreeHost>;

/// Copies between the host and the device through pinned memory, which take effect in the order of one
/// stream. Batches that are known ahead of their steps take the way of staging.h instead.
class Transfers {
public:
    explicit Transfers(cudaStream_t stream);
    Transfers(const Transfers&) = delete;
    Transfers& operator=(const Transfers&) = delete;
    ~Transfers();

    void upload(std::span<const std::byte> from_host, std::byte* to);
    void start_download(const std::byte* from, std::span<std::byte> to_host);

    /// Sees all of the stream's work through.
    void wait();

    /// Drops the downloads from memory that is about to be freed, for which nobody waits any longer.
    void forget(std::span<const std::byte> memory);

private:
    struct Buffer {
        PinnedMemory pinned;
        Event emptied = make_event();
        bool is_busy = false;  ///< until `emptied`
    };

    struct Download {
        const std::byte* from;
        const std::byte* pinned;
        std::span<std::byte> to_host;
    };

    void upload_within_buffer(std::span<const std::byte> from_host, std::byte* to);
    void switch_buffers();

    cudaStream_t stream_;
    std::array<Buffer, 2> buffers_;
    int current_ = 0;
    int64_t filled_ = 0;

    PinnedMemory results_;
    int64_t results_filled_ = 0;
    std::vector<Download> downloads_;
};

}  // namespace ortrain::cuda
