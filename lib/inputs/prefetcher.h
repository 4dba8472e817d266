#pragma once

#include <future>

#include "data/byte_field.h"
#include "inputs/pass.h"
#include "program/device_provider.h"
#include "runtime/executor.h"

namespace ortrain {

/// Brings the parts of a pass to a device ahead of their steps. Other threads gather each into pinned memory
/// and send it up, and its step begins with a copy within the device. The pass must outlive it.
class Prefetcher {
public:
    /// The seed is that of synthetic examples.
    Prefetcher(const Pass& pass, DeviceProvider& provider, uint64_t seed);

    /// What one takes of the device's memory, and of the host's.
    static int64_t bytes_for(const Pass& pass);

    /// Starts to bring the part that will be written next. Any fault in it waits for that.
    void expect(const Part& part);

    /// Into the inputs of a step of the pass's own work, whether or not the part was expected.
    void write(const Part& part, const Step& step, Executor& executor);

private:
    /// Where one input lies in a StagingBuffer.
    struct Slot {
        int64_t offset = 0;
        int64_t bytes = 0;
        std::optional<StagingBuffer::LookupTable> table;  ///< for a field that travels as bytes
    };

    struct Layout {
        std::map<std::string, Slot> slots;
        int64_t bytes = 0;

        /// The offset of new room at the end.
        int64_t extend(int64_t more);
    };

    struct Staged {
        std::unique_ptr<StagingBuffer> buffer;
        Layout layout;
    };

    using ByteFields = std::map<std::string, ByteField>;

    static ByteFields byte_fields_of(const Pass& pass);
    static Layout lay_out(const Pass& pass, const ByteFields& byte_fields, const Part& part);
    static Layout lay_out(const Step& step);
    void gather(const Part& part, std::span<std::byte> pinned) const;
    const Staged& gathered(const Part& part);
    const Staged& synthetic(const Part& part, const Step& step);

    const Pass& pass_;
    DeviceProvider& provider_;
    int threads_;
    uint64_t seed_;
    ByteFields byte_fields_;
    std::map<int64_t, Staged>
        synthetic_;  ///< by first example. They never change, so they stay on the device
    Staged staged_;
    Part expected_;
    std::future<void> sending_;  ///< last, so that it ends before what it uses
};

}  // namespace ortrain
