#pragma once

#include <memory>
#include <string_view>

#include "base/error.h"
#include "kernels/cuda/libraries/cudart.h"

/// Makes a call into NVIDIA's libraries. One that fails is an Error that names it.
#define CHECKED(function, ...) check(function(__VA_ARGS__), #function)

namespace ortrain::cuda {

inline Error failure(std::string_view call, std::string_view reason) {
    return over_limit("the CUDA call {} failed: {}; `ortrain selftest --provider cuda` checks this GPU", call,
                      reason);
}

inline void check(cudaError_t status, std::string_view call) {
    if (status != cudaSuccess) throw failure(call, cudaGetErrorString(status));
}

/// Holds a handle. Only the status of destroying it is dropped: by then, any fault has been reported.
template <class Handle, auto destroy>
class Owned {
public:
    operator Handle() const { return handle_.get(); }

    /// For the call that creates it.
    class Slot {
    public:
        explicit Slot(Owned& owner) : owner_(owner) {}
        Slot(const Slot&) = delete;
        Slot& operator=(const Slot&) = delete;
        ~Slot() { owner_.handle_.reset(handle_); }

        operator Handle*() { return &handle_; }

    private:
        Owned& owner_;
        Handle handle_ = nullptr;
    };

    Slot slot() { return Slot(*this); }
    Handle get() const { return handle_.get(); }

private:
    struct Destroy {
        void operator()(Handle handle) const { destroy(handle); }
    };

    std::unique_ptr<std::remove_pointer_t<Handle>, Destroy> handle_;
};

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Stream make_stream() {
    Stream stream;
    CHECKED(cudaStreamCreateWithFlags, stream.slot(), cudaStreamNonBlocking);
    return stream;
}

inline Event make_event() {
    Event event;
    CHECKED(cudaEventCreateWithFlags, event.slot(), cudaEventDisableTiming);
    return event;
}

/// What `follower` gets from now on runs after what `leader` has been given so far.
inline void follow(cudaStream_t follower, cudaStream_t leader, cudaEvent_t event) {
    CHECKED(cudaEventRecord, event, leader);
    CHECKED(cudaStreamWaitEvent, follower, event, 0);
}

}  // namespace ortrain::cuda
