#include "kernels/nccl/watcher.h"

#include <chrono>

namespace ortrain::cuda {
namespace {

constexpr std::chrono::milliseconds poll_interval(100);

int current_device() {
    int device = 0;
    CHECKED(cudaGetDevice, &device);
    return device;
}

/// A fault of the GPU counts as no: the wait for the step reports it.
bool has_happened(cudaEvent_t event) { return cudaEventQuery(event) == cudaSuccess; }

}  // namespace

Watcher::Watcher(ncclComm_t communicator, RankMonitor& monitor)
    : communicator_(communicator), monitor_(monitor), device_(current_device()) {}

Watcher::~Watcher() {
    {
        const std::scoped_lock lock(mutex_);
        is_closed_ = true;
    }
    closed_.notify_one();
    thread_.join();
}

void Watcher::in_turn(const std::function<void()>& call) {
    const RankMonitor::Wait wait(monitor_);  // NCCL connects to the other ranks within its first collectives
    const std::scoped_lock lock(mutex_);
    call();
}

void Watcher::await(cudaStream_t kernels, cudaEvent_t collective) {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) spare_.emplace_back();
    CHECKED(cudaEventRecord, spare_.back().reached, kernels);
    CHECKED(cudaStreamWaitEvent, kernels, collective, 0);
    CHECKED(cudaEventRecord, spare_.back().passed, kernels);
    pending_.push_back(std::move(spare_.back()));
    spare_.pop_back();
}

void Watcher::keep_polling() {
    cudaSetDevice(device_);
    std::unique_lock lock(mutex_);
    while (!closed_.wait_for(lock, poll_interval, [this] { return is_closed_; })) {
        poll_errors();
        poll_progress();
    }
}

// The end of the process frees the GPU. ncclCommAbort may hang, and would let the step go on with half a sum.
void Watcher::poll_errors() const {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t status = ncclCommGetAsyncError(communicator_, &state); status != ncclSuccess)
        state = status;
    if (state != ncclSuccess && state != ncclInProgress)
        monitor_.fail(
            fmt::format("NCCL failed: {} (NCCL_DEBUG=WARN makes it say why)", ncclGetErrorString(state)));
}

void Watcher::poll_progress() {
    while (!pending_.empty() && has_happened(pending_.front().passed)) {
        spare_.push_back(std::move(pending_.front()));
        pending_.pop_front();
        wait_.reset();
    }
    if (!wait_ && !pending_.empty() && has_happened(pending_.front().reached)) wait_.emplace(monitor_);
}

}  // namespace ortrain::cuda
