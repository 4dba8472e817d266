#include "apps/ortrain/process.h"

#include <csignal>
#include <thread>

#include "apps/ortrain/console.h"
#include "train/ranks.h"

namespace ortrain::cli {
namespace {

std::unique_ptr<MonitoredWorld> joined;
std::atomic<int> interrupt;

void on_signal(int number) {
    // A launcher may pass on a signal that the terminal sent too, and so may the shell of one that closes.
    if (int none = 0; interrupt.compare_exchange_strong(none, number) || joined || number == SIGHUP) return;
    std::signal(number, SIG_DFL);
    std::raise(number);
}

}  // namespace

void join_ranks() {
    joined = join_world(print_error);
    if (joined && joined->ranks().rank > 0) print_only_errors();
}

MonitoredWorld* world() { return joined.get(); }

const std::atomic<int>& catch_interrupts() {
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, on_signal);
    if (struct sigaction before{}; sigaction(SIGHUP, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
        std::signal(SIGHUP, on_signal);
    return interrupt;
}

int fail(int exit_code, std::string_view message) {
    using namespace std::chrono_literals;
    const int rank = joined ? joined->ranks().rank : 0;
    // Most errors reach every rank, and then the first reports it and ends the others.
    if (rank > 0) std::this_thread::sleep_for(2s);
    print_error(rank > 0 ? fmt::format("rank {}: {}", rank, message) : message);
    if (!joined) return exit_code;
    std::this_thread::sleep_for(100ms);  // for the launcher to pass that on
    joined->abort(exit_code);
    return exit_code;
}

int finish(int exit_code) {
    joined.reset();
    return exit_code;
}

}  // namespace ortrain::cli
