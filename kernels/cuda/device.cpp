#include "kernels/cuda/device.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>

#include "base/machine.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/embedded.h"

namespace ortrain::cuda {
namespace {

constexpr int oldest_architecture = 75;

void require_device(int device) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
        throw unsupported("this machine has no NVIDIA driver for CUDA {}; install one, or use --provider cpu",
                          CUDART_VERSION / 1000);
    }
    if (status == cudaErrorNoDevice) {
        throw unsupported(
            "the CUDA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --provider cpu");
    }
    if (status != cudaSuccess) {
        throw unsupported(
            "the CUDA call cudaGetDeviceCount failed: {}; check nvidia-smi, or use --provider cpu",
            cudaGetErrorString(status));
    }
    if (device < 0 || device >= count) {
        throw unsupported(
            "there is no CUDA device {}, as the driver finds only {}; start at most one rank for each GPU, "
            "and let each see all of its machine's (CUDA_VISIBLE_DEVICES, or Slurm's --gpus-per-node)",
            device, count);
    }
}

int architecture_of(int device) {
    int major = 0;
    int minor = 0;
    CHECKED(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, device);
    CHECKED(cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor, device);
    const int architecture = 10 * major + minor;
    if (architecture < oldest_architecture) {
        throw unsupported("CUDA device {} is sm_{}, and ortrain needs sm_{} or newer; use --provider cpu",
                          device, architecture, oldest_architecture);
    }
    return architecture;
}

/// On all the cores.
std::vector<Compiler::Image> compile_all(const Compiler& compiler,
                                         const std::vector<const std::string*>& sources) {
    std::vector<Compiler::Image> images(sources.size());
    std::atomic<size_t> next = 0;
    const auto work = [&] {
        for (size_t i = next++; i < sources.size(); i = next++) images[i] = compiler.compile(*sources[i]);
    };
    std::vector<std::future<void>> helpers;
    while (helpers.size() + 1 < std::min<size_t>(sources.size(), usable_cores()))
        helpers.push_back(std::async(std::launch::async, work));
    work();
    for (std::future<void>& helper : helpers) helper.get();
    return images;
}

}  // namespace

Device::Opened::Opened(int architecture) : compiler(architecture) {
    CHECKED(cudaLibraryLoadData, fixed.slot(), fixed_kernels(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    CHECKED(cudaHostAlloc, bad_index.slot(), sizeof(BadIndex), cudaHostAllocMapped);
    *static_cast<BadIndex*>(bad_index.get()) = {};
}

std::shared_ptr<const Function> Device::function(const std::string& name, const std::string& source) {
    const Lock lock(mutex_);
    std::shared_ptr<Function>& known = functions_[{source, name}];
    if (!known) known = std::make_shared<Function>(name);
    return known;
}

uint64_t Device::origin_tag(const std::string& origin) {
    const Lock lock(mutex_);
    return reinterpret_cast<uint64_t>(&*origins_.insert(origin).first);
}

void Device::warn(std::string sentence) {
    const Lock lock(mutex_);
    warnings_.insert(std::move(sentence));
}

std::vector<std::string> Device::take_warnings() {
    const Lock lock(mutex_);
    const std::set<std::string> taken = std::exchange(warnings_, {});
    return {taken.begin(), taken.end()};
}

bool Device::announce(const DeviceLaunch& launch) {
    if (recorded_) recorded_->push_back(launch);
    return !is_dry();
}

std::vector<DeviceLaunch> Device::record(const std::function<void()>& work) {
    const Lock lock(mutex_);
    recorded_.emplace();
    work();
    return *std::exchange(recorded_, std::nullopt);
}

void Device::fall_back(const Fallback& fallback, const std::function<void()>& work) {
    warn(fallback.reason);
    const size_t first = recorded_ ? recorded_->size() : 0;
    work();
    if (!recorded_) return;
    for (DeviceLaunch& launch : std::span(*recorded_).subspan(first))
        std::tie(launch.fallback, launch.is_unexpected) = std::tie(fallback.reason, fallback.is_unexpected);
}

int Device::architecture() const {
    return is_dry() ? card_named(options_.card).architecture : architecture_of(options_.device);
}

Device::Lock Device::enter() {
    Lock lock(mutex_);
    if (is_dry()) return lock;
    if (!opened_) require_device(options_.device);
    CHECKED(cudaSetDevice, options_.device);
    if (!opened_) opened_.emplace(architecture_of(options_.device));
    return lock;
}

void Device::release(std::span<std::byte> memory) noexcept {
    const Lock lock(mutex_);
    transfers().forget(memory);
    cudaSetDevice(options_.device);
    cudaStreamSynchronize(stream());
    cudaFree(memory.data());
}

cudaKernel_t Device::kernel_of(const Function& function) {
    if (function.kernel == nullptr) load_waiting_functions();
    return function.kernel;
}

void Device::load_waiting_functions() {
    // A search for a memory budget prepares many kernels that never run.
    std::erase_if(functions_,
                  [](const auto& entry) { return !entry.second->kernel && entry.second.use_count() == 1; });
    std::vector<const std::string*> sources;
    std::vector<Function*> generated;
    for (const auto& [key, function] : functions_) {
        if (function->kernel != nullptr) continue;
        if (key.first.empty()) {
            CHECKED(cudaLibraryGetKernel, &function->kernel, opened_->fixed, function->name.c_str());
        } else {
            sources.push_back(&key.first);
            generated.push_back(function.get());
        }
    }
    const std::vector<Compiler::Image> images = compile_all(opened_->compiler, sources);
    for (size_t i = 0; i < images.size(); ++i) {
        if (!images[i].warning.empty()) warn(images[i].warning);
        Loaded& loaded = opened_->loaded.emplace_back(images[i].code);
        CHECKED(cudaLibraryLoadData, loaded.library.slot(), loaded.code.data(), nullptr, nullptr, 0, nullptr,
                nullptr, 0);
        CHECKED(cudaLibraryGetKernel, &generated[i]->kernel, loaded.library, generated[i]->name.c_str());
    }
}

void Device::wait() {
    transfers().wait();
    const BadIndex bad = std::exchange(*bad_index(), {});
    if (bad.origin == 0) return;
    const auto is_origin = [&](const std::string& origin) {
        return reinterpret_cast<uint64_t>(&origin) == bad.origin;
    };
    throw bad_input("{}: index {} is outside the valid range, {} to {}; check the data that it comes from",
                    *std::ranges::find_if(origins_, is_origin), bad.index, -bad.extent, bad.extent - 1);
}

}  // namespace ortrain::cuda
