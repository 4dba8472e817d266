#pragma once

#include <atomic>
#include <string_view>

#include "program/rank_monitor.h"

/// What belongs to the process as a whole: its place among ranks, its signals, and how it ends.
namespace ortrain::cli {

/// Joins the other ranks, if a launcher started any. All but the first then print only their errors.
void join_ranks();

/// Null for a process on its own.
MonitoredWorld* world();

/// From now on the first Ctrl-C, SIGTERM or SIGHUP only sets this to its number. A second Ctrl-C or SIGTERM
/// ends the process. A SIGHUP that is being ignored, as under nohup, stays ignored.
const std::atomic<int>& catch_interrupts();

/// Prints the error. Of several ranks, it ends all.
int fail(int exit_code, std::string_view message);

/// Thrown by a run that a signal ended, once it has saved.
struct Interrupted {
    int signal = 0;
};

/// Leaves the other ranks in good order.
int finish(int exit_code);

}  // namespace ortrain::cli
