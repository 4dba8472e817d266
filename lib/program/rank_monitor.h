#pragma once

#include <string>

#include "program/collectives.h"

namespace ortrain {

constexpr double default_rank_timeout = 60;

/// Ends the job when its ranks can no longer reach each other, whatever their threads are blocked in. A rank
/// that is only slow may take any time. Any thread may call it.
class RankMonitor {
public:
    /// Lasts as long as this rank waits for the others. The job is stuck when all ranks wait and no wait
    /// ends.
    class Wait {
    public:
        explicit Wait(RankMonitor& monitor) : monitor_(monitor) { monitor_.begin_wait(); }
        Wait(const Wait&) = delete;
        Wait& operator=(const Wait&) = delete;
        ~Wait() { monitor_.end_wait(); }

    private:
        RankMonitor& monitor_;
    };

    virtual ~RankMonitor() = default;

    /// For how many seconds a rank may be out of reach.
    virtual void set_timeout(double seconds) = 0;

    /// Reports a fault of the network, and ends every rank.
    [[noreturn]] virtual void fail(const std::string& cause) = 0;

private:
    virtual void begin_wait() = 0;
    virtual void end_wait() = 0;
};

/// A World whose ranks are joined by a network.
class MonitoredWorld : public World {
public:
    virtual RankMonitor& monitor() = 0;
};

}  // namespace ortrain
