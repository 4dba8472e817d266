#include "kernels/cuda/staging.h"

#include <array>

namespace ortrain::cuda {
namespace {

/// Uploads have a stream of their own. One waits for the copies of the batch before it, which come at the
/// start of that batch's step, and so it crosses the bus beside the step's kernels.
class Staging final : public StagingBuffer {
public:
    Staging(std::shared_ptr<Device> device, std::shared_ptr<std::byte> memory, int64_t bytes)
        : device_(std::move(device)), memory_(std::move(memory)) {
        const cudaError_t status = cudaHostAlloc(pinned_.slot(), bytes, cudaHostAllocDefault);
        if (status == cudaErrorMemoryAllocation) {
            cudaGetLastError();  // or the libraries would take it for their own
            throw over_limit("cannot pin {} of the host's memory for a batch; try a smaller batch size",
                             format_bytes(bytes));
        }
        check(status, "cudaHostAlloc");
    }

    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;
    ~Staging() override { cudaStreamSynchronize(stream_); }

    // Without the Device's lock, which the thread that waits for a step holds.
    void fill(int64_t bytes, const std::function<void(std::span<std::byte>)>& write) override {
        CHECKED(cudaSetDevice, device_->options().device);
        CHECKED(cudaEventSynchronize, uploaded_);
        write({static_cast<std::byte*>(pinned_.get()), static_cast<size_t>(bytes)});
        CHECKED(cudaMemcpyAsync, memory_.get(), pinned_, bytes, cudaMemcpyHostToDevice, stream_);
        CHECKED(cudaEventRecord, uploaded_, stream_);
    }

    void copy(int64_t offset, int64_t bytes, std::byte* to) override {
        between_uploads([&] {
            CHECKED(cudaMemcpyAsync, to, at(offset), bytes, cudaMemcpyDeviceToDevice, device_->stream());
        });
    }

    void copy_through(const LookupTable& table, int64_t offset, int64_t bytes, std::byte* to) override {
        constexpr int64_t threads = 256;
        constexpr int64_t bytes_per_thread = 8;  // as device/fixed.cu has it
        const auto word = [](const std::byte* address) { return reinterpret_cast<int64_t>(address); };
        std::array words{
            word(at(offset)), bytes,   word(at(table.offset)), size_of(table.dtype), table.channels,
            table.run,        word(to)};
        std::vector<void*> arguments;
        for (int64_t& each : words) arguments.push_back(&each);
        between_uploads([&] {
            CHECKED(cudaLaunchKernel, device_->kernel_of(*look_up_),
                    dim3(divide_up(bytes, threads * bytes_per_thread)), dim3(threads), arguments.data(), 0,
                    device_->stream());
        });
    }

private:
    const std::byte* at(int64_t offset) const { return memory_.get() + offset; }

    /// What `read` gives the kernels' stream comes after the last upload, and before the next.
    void between_uploads(const std::function<void()>& read) {
        const Device::Lock lock = device_->enter();
        CHECKED(cudaStreamWaitEvent, device_->stream(), uploaded_, 0);
        read();
        follow(stream_, device_->stream(), copied_);
    }

    std::shared_ptr<Device> device_;
    std::shared_ptr<const Function> look_up_ = device_->function("look_up_bytes");
    std::shared_ptr<std::byte> memory_;
    PinnedMemory pinned_;
    Stream stream_ = make_stream();
    Event uploaded_ = make_event();
    Event copied_ = make_event();
};

}  // namespace

std::unique_ptr<StagingBuffer> make_staging(const std::shared_ptr<Device>& device,
                                            std::shared_ptr<std::byte> memory, int64_t bytes) {
    const Device::Lock lock = device->enter();
    return std::make_unique<Staging>(device, std::move(memory), bytes);
}

}  // namespace ortrain::cuda
