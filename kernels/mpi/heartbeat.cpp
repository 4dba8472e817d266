#include "kernels/mpi/heartbeat.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cstdlib>
#include <vector>

#include "base/clock.h"
#include "base/error.h"

namespace ortrain::mpi {
namespace {

constexpr double beat_seconds = 0.25;
constexpr double poll_seconds = 0.02;
constexpr double tick_seconds = 0.1;

/// A large collective on a slow link looks stuck too, so that gets this many timeouts.
constexpr int timeouts_until_stuck = 5;

constexpr int roll_call_tag = 0;
constexpr size_t most_named_ranks = 16;

void sleep_seconds(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace

Heartbeat::Heartbeat(Library& mpi, Ranks ranks, ReportFault report)
    : mpi_(mpi),
      ranks_(ranks),
      report_(std::move(report)),
      communicator_(mpi.create(mpi.comm_dup, mpi.comm_world)) {}

Heartbeat::~Heartbeat() {
    {
        const Wait wait(*this);
        raise(is_leaving_);
        beater_.join();
    }
    is_finalising_ = true;
    // MPICH 4.0 over TCP hangs if one rank starts to finalise while another still polls for the last beat.
    if (ranks_.local_count < ranks_.count) sleep_seconds(beat_seconds);
    mpi_.comm_free.address(&communicator_);
    mpi_.finalize.address();
    raise(has_left_);
    timekeeper_.join();
}

void Heartbeat::end_wait() {
    has_advanced_ = true;
    --open_waits_;
}

// ---- Beats ----

void Heartbeat::keep_beating() try {
    for (Tally tally = beat(); tally.leaving < ranks_.count; tally = beat()) {
        silent_seconds_ = 0;
        if (tally.stuck < ranks_.count) stuck_seconds_ = 0;
        pause(beat_seconds, is_leaving_);
    }
} catch (const Error& error) {
    fail(error.what());
}

Heartbeat::Tally Heartbeat::beat() {
    Tally tally{!has_advanced_.exchange(false) && open_waits_ > 0, is_leaving_};
    Handle request =
        mpi_.create(mpi_.iallreduce, mpi_.in_place, &tally, 2, mpi_.int32, mpi_.sum, communicator_);
    bool has_called_roll = false;
    while (!mpi_.is_complete(request)) {
        if (silent_seconds_ > timeout_ / 2) {
            if (!std::exchange(has_called_roll, true)) call_roll();
            hear_roll();
        }
        sleep_seconds(is_leaving_ ? poll_seconds / 20 : poll_seconds);
    }
    return tally;
}

/// A missing beat does not tell who is missing, so each rank then sends its number to all.
void Heartbeat::call_roll() {
    {
        const std::scoped_lock lock(mutex_);
        present_.clear();
    }
    for (int other = 0; other < ranks_.count; ++other) {
        if (other == ranks_.rank) continue;
        Handle request =
            mpi_.create(mpi_.isend, &ranks_.rank, 1, mpi_.int32, other, roll_call_tag, communicator_);
        mpi_.call(mpi_.request_free, &request);
    }
}

void Heartbeat::hear_roll() {
    for (int has_come = 0, other = 0;;) {
        mpi_.call(mpi_.iprobe, mpi_.any_source, roll_call_tag, communicator_, &has_come, mpi_.status_ignore);
        if (has_come == 0) return;
        mpi_.call(mpi_.recv, &other, 1, mpi_.int32, mpi_.any_source, roll_call_tag, communicator_,
                  mpi_.status_ignore);
        const std::scoped_lock lock(mutex_);
        present_.insert(other);
    }
}

// ---- Verdicts ----

void Heartbeat::keep_time() {
    while (!has_left_) {
        const Stopwatch watch;
        pause(tick_seconds, has_left_);
        // The time for which a whole job was suspended does not count.
        const double seconds = std::min(watch.seconds(), 2 * tick_seconds);
        silent_seconds_ += seconds;
        stuck_seconds_ += seconds;
        if (silent_seconds_ > timeout_ && is_finalising_) {
            report_(
                "the run has ended and its files are whole, but MPI_Finalize does not return; check the "
                "network");
            std::_Exit(static_cast<int>(Fault::Limit));
        }
        if (silent_seconds_ > timeout_)
            fail(fmt::format("no answer from {} for {} s", absent_ranks(), timeout_.load()));
        if (const double limit = timeouts_until_stuck * timeout_; stuck_seconds_ > limit)
            fail(fmt::format("all ranks have waited {} s for a collective that does not end", limit));
    }
}

std::string Heartbeat::absent_ranks() {
    const std::scoped_lock lock(mutex_);
    std::vector<int> absent;
    for (int other = 0; other < ranks_.count; ++other) {
        if (other != ranks_.rank && !present_.contains(other)) absent.push_back(other);
    }
    if (absent.empty()) return "some rank";
    if (absent.size() > most_named_ranks)
        return fmt::format("{} ranks, from rank {} on,", absent.size(), absent[0]);
    return fmt::format("rank{} {}", absent.size() > 1 ? "s" : "", fmt::join(absent, ", "));
}

void Heartbeat::fail(const std::string& cause) {
    failing_.lock();  // for good: a fault has one cause, whichever thread sees it first
    report_(
        fmt::format("rank {}: {}. Check the network and the machines, or raise --rank-timeout if they are "
                    "only slow. A run "
                    "with --checkpoint goes on with --resume",
                    ranks_.rank, cause));
    sleep_seconds(4 * beat_seconds);  // for the other ranks to report, before the launcher kills them
    abort(static_cast<int>(Fault::Limit));
}

void Heartbeat::abort(int exit_code) {
    std::thread([exit_code] {
        sleep_seconds(2);  // MPI_Abort may wait for a launcher that is out of reach
        std::_Exit(exit_code);
    }).detach();
    const auto turn = mpi_.take_turn();
    mpi_.abort.address(mpi_.comm_world, exit_code);
    std::_Exit(exit_code);
}

void Heartbeat::pause(double seconds, const std::atomic<bool>& flag) {
    std::unique_lock lock(mutex_);
    raised_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return flag.load(); });
}

void Heartbeat::raise(std::atomic<bool>& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    raised_.notify_all();
}

}  // namespace ortrain::mpi
