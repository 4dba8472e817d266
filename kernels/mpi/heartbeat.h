#pragma once

#include <atomic>
#include <condition_variable>
#include <set>
#include <thread>

#include "kernels/mpi/library.h"

namespace ortrain::mpi {

/// A thread on every rank joins a small all-reduce a few times a second, however busy the rank is. So when a
/// beat fails to come, some rank is out of reach, and all the others learn that at the same time.
///
/// A second thread keeps the time, since MPI may block on a dead link.
class Heartbeat final : public RankMonitor {
public:
    /// All ranks make one together.
    Heartbeat(Library& mpi, Ranks ranks, ReportFault report);

    /// Waits until all ranks have come this far, and finalises MPI.
    ~Heartbeat() override;

    void set_timeout(double seconds) override { timeout_ = seconds; }
    [[noreturn]] void fail(const std::string& cause) override;

    /// Ends every rank that the launcher can reach, and this one in any case.
    [[noreturn]] void abort(int exit_code);

private:
    /// What a beat counts.
    struct Tally {
        int stuck = 0;    ///< the ranks that have done nothing but wait since the beat before
        int leaving = 0;  ///< the ranks that have finished
    };

    void begin_wait() override { ++open_waits_; }
    void end_wait() override;

    void keep_beating();
    Tally beat();
    void call_roll();
    void hear_roll();

    void keep_time();
    std::string absent_ranks();

    /// Sleeps, unless or until the flag is raised.
    void pause(double seconds, const std::atomic<bool>& flag);
    void raise(std::atomic<bool>& flag);

    Library& mpi_;
    Ranks ranks_;
    ReportFault report_;
    Handle communicator_;
    std::atomic<double> timeout_ = default_rank_timeout;

    std::atomic<int> open_waits_ = 0;
    std::atomic<bool> has_advanced_ = false;  ///< a wait has ended since the last beat

    std::atomic<double> silent_seconds_ = 0;  ///< since the last beat
    std::atomic<double> stuck_seconds_ = 0;   ///< since a beat found some rank at work

    std::atomic<bool> is_leaving_ = false;
    std::atomic<bool> is_finalising_ = false;
    std::atomic<bool> has_left_ = false;
    std::mutex failing_;

    std::mutex mutex_;
    std::condition_variable raised_;
    std::set<int> present_;  ///< who has answered the roll call

    std::thread beater_{[this] { keep_beating(); }};
    std::thread timekeeper_{[this] { keep_time(); }};
};

}  // namespace ortrain::mpi
