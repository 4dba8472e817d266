#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "kernels/cuda/libraries/nccl.h"
#include "kernels/cuda/status.h"
#include "program/rank_monitor.h"

namespace ortrain::cuda {

/// A collective whose network fails never ends, and neither does a wait for its stream. So a thread polls the
/// communicator for errors, and tells the monitor while the GPU does nothing but wait for a collective.
class Watcher {
public:
    /// The calling thread has the communicator's GPU current.
    Watcher(ncclComm_t communicator, RankMonitor& monitor);
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;
    ~Watcher();

    /// Makes a call on the communicator, while no other thread is at it.
    void in_turn(const std::function<void()>& call);

    /// What `kernels` gets from now on runs after the `collective`.
    void await(cudaStream_t kernels, cudaEvent_t collective);

private:
    /// The two sides of a wait in the kernels' stream.
    struct Bracket {
        Event reached = make_event();
        Event passed = make_event();
    };

    void keep_polling();
    void poll_errors() const;
    void poll_progress();

    ncclComm_t communicator_;
    RankMonitor& monitor_;
    int device_;

    std::mutex mutex_;
    std::condition_variable closed_;
    bool is_closed_ = false;
    std::deque<Bracket> pending_;
    std::vector<Bracket> spare_;
    std::optional<RankMonitor::Wait> wait_;  ///< for the first of the pending

    std::thread thread_{[this] { keep_polling(); }};
};

}  // namespace ortrain::cuda
