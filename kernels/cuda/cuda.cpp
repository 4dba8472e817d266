#include "kernels/cuda/cuda.h"

#include <bit>

#include "base/machine.h"
#include "base/plugin.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/staging.h"
#include "kernels/nccl/nccl_plugin.h"

namespace ortrain::cuda {
namespace {

/// Launches as one CUDA graph. The first call makes them one by one, since that is when kernels are compiled
/// and algorithms chosen, and the second records them.
class Replay {
public:
    Replay(std::shared_ptr<Device> device, std::function<void()> launches)
        : device_(std::move(device)), launches_(std::move(launches)) {}

    void run() {
        const Device::Lock lock = device_->enter();
        if (!is_warm_) {
            launches_();
            is_warm_ = true;
            return;
        }
        if (!graph_.get()) record();
        CHECKED(cudaGraphLaunch, graph_, device_->stream());
    }

private:
    void record() {
        Owned<cudaGraph_t, cudaGraphDestroy> recorded;
        CHECKED(cudaStreamBeginCapture, device_->stream(), cudaStreamCaptureModeThreadLocal);
        try {
            launches_();
        } catch (...) {
            cudaStreamEndCapture(device_->stream(), recorded.slot());  // whose status only repeats the fault
            throw;
        }
        CHECKED(cudaStreamEndCapture, device_->stream(), recorded.slot());
        CHECKED(cudaGraphInstantiate, graph_.slot(), recorded, 0);
    }

    std::shared_ptr<Device> device_;
    std::function<void()> launches_;
    bool is_warm_ = false;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

class CudaProvider : public DeviceProvider {
public:
    explicit CudaProvider(const ProviderOptions& options) : device_(std::make_shared<Device>(options)) {}

    std::string_view name() const override { return "cuda"; }
    bool is_gpu() const override { return true; }
    int64_t minimum_alignment() const override { return Recipe::alignment; }
    int64_t overhead_bytes() const override { return library_bytes; }

    /// Far beyond its cache: each piece of a matmul reads the weights again, and adds to their gradient.
    int64_t piece_bytes() const override { return int64_t{256} << 20; }

    std::unique_ptr<PreparedKernel> prepare(const Kernel& kernel) override {
        auto recipe = std::make_unique<Recipe>(device_, kernel);
        std::visit([&](const auto& kind) { plan(*recipe, kind); }, kernel.kind);
        return recipe;
    }

    /// The libraries take their allowance only as they are used.
    std::optional<int64_t> free_bytes() override {
        return std::max<int64_t>(unused_bytes() - library_bytes, 0);
    }

    std::shared_ptr<std::byte> allocate(int64_t bytes, int64_t alignment) override {
        const Device::Lock lock = device_->enter();
        const int64_t size =
            std::max<int64_t>(checked_add(bytes, std::max<int64_t>(alignment - malloc_alignment, 0)), 1);
        void* memory = nullptr;
        const cudaError_t status = cudaMalloc(&memory, size);
        if (status == cudaErrorMemoryAllocation) {
            cudaGetLastError();  // or the libraries would take it for their own
            throw over_limit(
                "cannot allocate {} on the GPU, which has {} free; try a smaller batch size, or --max-memory",
                format_bytes(bytes), format_bytes(unused_bytes()));
        }
        check(status, "cudaMalloc");
        const std::span whole(static_cast<std::byte*>(memory), size);
        return {whole.data() + -reinterpret_cast<uint64_t>(memory) % alignment,
                [device = device_, whole](std::byte* /*aligned*/) { device->release(whole); }};
    }

    std::unique_ptr<StagingBuffer> make_staging_buffer(int64_t bytes) override {
        return make_staging(device_, allocate(bytes, malloc_alignment), bytes);
    }

    int host_threads() const override {
        const int given = device_->options().threads;
        return given > 0 ? given : usable_cores();
    }

    void upload(std::span<const std::byte> from_host, std::byte* to) override {
        const Device::Lock lock = device_->enter();
        device_->transfers().upload(from_host, to);
    }

    void download(const std::byte* from, std::span<std::byte> to_host) override {
        start_download(from, to_host);
        wait();
    }

    void start_download(const std::byte* from, std::span<std::byte> to_host) override {
        const Device::Lock lock = device_->enter();
        device_->transfers().start_download(from, to_host);
    }

    void wait() override {
        const Device::Lock lock = device_->enter();
        device_->wait();
    }

    std::function<void()> replayable(std::function<void()> launches) override {
        return [replay = std::make_shared<Replay>(device_, std::move(launches))] { replay->run(); };
    }

    std::vector<std::string> take_warnings() override { return device_->take_warnings(); }

    std::vector<DeviceLaunch> record(const std::function<void()>& work) override {
        return device_->record(work);
    }

    std::unique_ptr<Collectives> collectives(World& world) override {
        const Device::Lock lock = device_->enter();
        return load_plugin<MakeNcclCollectives>("nccl")(world, {device_, device_->stream()});
    }

private:
    int64_t unused_bytes() const {
        const Device::Lock lock = device_->enter();
        size_t free = 0;
        size_t total = 0;
        CHECKED(cudaMemGetInfo, &free, &total);
        return static_cast<int64_t>(free);
    }

    static constexpr int64_t malloc_alignment = 256;

    /// An allowance for the kernels and handles that cuBLAS and cuDNN load, and for the graphs.
    static constexpr int64_t library_bytes = int64_t{448} << 20;

    std::shared_ptr<Device> device_;
};

/// For ProviderOptions::card. Its memory is addresses and no more.
class DryProvider final : public CudaProvider {
public:
    explicit DryProvider(const ProviderOptions& options) : CudaProvider(options) { card_named(options.card); }

    std::optional<int64_t> free_bytes() override { return std::nullopt; }

    std::shared_ptr<std::byte> allocate(int64_t /*bytes*/, int64_t /*alignment*/) override {
        return {std::shared_ptr<void>(), std::bit_cast<std::byte*>(uint64_t{1} << 46)};
    }

    void upload(std::span<const std::byte> /*from_host*/, std::byte* /*to*/) override {}
    void start_download(const std::byte* /*from*/, std::span<std::byte> /*to_host*/) override {}
    void wait() override {}
    std::function<void()> replayable(std::function<void()> launches) override { return launches; }
};

std::unique_ptr<Provider> make_provider(const ProviderOptions& options) {
    if (!options.card.empty()) return std::make_unique<DryProvider>(options);
    return std::make_unique<CudaProvider>(options);
}

static_assert(std::is_same_v<decltype(make_provider), MakeCudaProvider>);

}  // namespace

ORTRAIN_PLUGIN_ENTRY(make_provider);

}  // namespace ortrain::cuda
