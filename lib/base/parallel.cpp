#include "base/parallel.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/machine.h"

// A kernel may take ten microseconds, and waking a thread takes longer, so threads spin between kernels.
// Three rules keep that from costing other processes their cores: an idle worker yields as it spins, the
// caller takes back each part that no worker has begun, and every spin ends in sleep.
namespace ortrain {
namespace {

using Clock = std::chrono::steady_clock;
using Task = std::function<void(int)>;
using namespace std::chrono_literals;

/// How long an idle worker spins before it starts to yield, and before it sleeps.
constexpr auto worker_spin = 3us;
constexpr auto worker_patience = 2ms;

/// How long the caller spins for a worker, beyond a share of the time that its own part took. The caller
/// never yields, which beside a busy process would cost it a time slice for each kernel.
constexpr auto caller_patience = 100us;

/// Whether this thread is within a task, where more parts run serially.
thread_local bool is_in_task = false;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

/// A thread that runs one part of each task. The same part each time, so that its data stays in one cache.
class alignas(128) Worker {
public:
    explicit Worker(int part) : part_(part), thread_([this] { serve(); }) {}

    ~Worker() {
        set(State::Stopped);
        thread_.join();
    }

    void offer(const Task& task) {
        task_ = &task;
        set(State::Offered);
    }

    /// Whether the offer was still open. If so, the part is the caller's again.
    bool take_back() { return change(State::Offered, State::Idle); }

    void join(Clock::time_point sleep_at) {
        for (State state = state_; state == State::Running || state == State::Awaited; state = state_) {
            if (Clock::now() < sleep_at) {
                relax();
            } else {
                change(State::Running, State::Awaited);
                sleep_while(State::Awaited);
            }
        }
    }

private:
    /// The worker sleeps while it is Asleep, and the caller while it is Awaited.
    enum class State : uint32_t { Idle, Asleep, Offered, Running, Awaited, Stopped };

    void serve() {
        is_in_task = true;
        while (await_offer()) {
            (*task_)(part_);
            set(State::Idle);
        }
    }

    /// Returns true having claimed an offer, and false once it is stopped.
    bool await_offer() {
        for (auto since = Clock::now(); !change(State::Offered, State::Running);) {
            if (state_ == State::Stopped) return false;
            const auto waited = Clock::now() - since;
            if (waited < worker_spin) {
                relax();
            } else if (waited < worker_patience) {
                std::this_thread::yield();
            } else {
                change(State::Idle, State::Asleep);
                sleep_while(State::Asleep);
                since = Clock::now();
            }
        }
        return true;
    }

    bool change(State from, State to) { return state_ == from && state_.compare_exchange_strong(from, to); }

    // Not std::atomic::wait, which yields before it sleeps.
    void sleep_while(State state) { syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, state, nullptr); }

    void set(State state) {
        const State before = state_.exchange(state);
        if (before == State::Asleep || before == State::Awaited)
            syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
    }

    std::atomic<State> state_ = State::Idle;
    const Task* task_ = nullptr;
    int part_;
    std::thread thread_;
};

/// Worker i runs part i + 1.
thread_local std::deque<Worker> workers;

void start_workers(int count) {
    // A forked child would have the workers without their threads.
    [[maybe_unused]] static const int status = pthread_atfork([] { workers.clear(); }, nullptr, nullptr);
    try {
        while (std::ssize(workers) < count) workers.emplace_back(static_cast<int>(workers.size()) + 1);
    } catch (const std::system_error& refusal) {
        throw over_limit("cannot start {} threads: {}; lower --threads", count + 1, refusal.code().message());
    }
}

}  // namespace

void run_parts(int parts, const Task& task) {
    if (parts <= 1 || is_in_task) {
        for (int part = 0; part < parts; ++part) task(part);
        return;
    }
    start_workers(parts - 1);
    is_in_task = true;
    for (int part = 1; part < parts; ++part) workers[part - 1].offer(task);
    const auto start = Clock::now();
    task(0);
    const auto patience = caller_patience + (Clock::now() - start) / 4;
    for (int part = 1; part < parts; ++part) {
        if (workers[part - 1].take_back()) task(part);
    }
    const auto sleep_at = Clock::now() + patience;
    for (int part = 1; part < parts; ++part) workers[part - 1].join(sleep_at);
    is_in_task = false;
}

void in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& work) {
    std::atomic<int64_t> next = 0;
    std::mutex mutex;
    std::exception_ptr failure;
    int64_t failed = count;
    run_parts(static_cast<int>(std::min<int64_t>(threads > 0 ? threads : usable_cores(), count)), [&](int) {
        for (int64_t number = next++; number < count; number = next++) {
            try {
                cancellation_point();
                work(number);
            } catch (...) {
                next = count;  // every lower number has been claimed
                const std::scoped_lock lock(mutex);
                if (number < failed) std::tie(failed, failure) = std::pair(number, std::current_exception());
            }
        }
    });
    if (failure) std::rethrow_exception(failure);
}

}  // namespace ortrain
