#pragma once

#include "base/tensor.h"
#include "program/provider.h"

namespace ortrain {

/// Pinned memory and as much of a device's, through which a batch goes up while the step before it runs.
///
/// The calls come in turn: fill(), then any of the copies. A thread other than that which runs the kernels
/// may call fill().
class StagingBuffer {
public:
    virtual ~StagingBuffer() = default;

    /// Has `write` fill the first `bytes` on the host, and starts their upload. It waits for no kernel that
    /// was launched after the last copy.
    virtual void fill(int64_t bytes, const std::function<void(std::span<std::byte>)>& write) = 0;

    /// Within the device, and in the order of the provider's kernels.
    virtual void copy(int64_t offset, int64_t bytes, std::byte* to) = 0;

    /// What each of 256 bytes stands for, in each channel.
    struct LookupTable {
        int64_t offset = 0;  ///< within the buffer
        DType dtype = DType::F32;
        int64_t channels = 1;
        int64_t run = 1;  ///< neighbouring elements of one channel, before the next has its turn
    };

    /// The same, with each byte replaced by its entry in the table.
    virtual void copy_through(const LookupTable& table, int64_t offset, int64_t bytes, std::byte* to) = 0;
};

/// A provider whose memory lies across a bus: any for which is_host() is false.
class DeviceProvider : public Provider {
public:
    /// It takes `bytes` of the device's memory, as allocate() would.
    virtual std::unique_ptr<StagingBuffer> make_staging_buffer(int64_t bytes) = 0;

    /// How many may gather a batch for it.
    virtual int host_threads() const = 0;
};

}  // namespace ortrain
