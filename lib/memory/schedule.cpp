#include "memory/schedule.h"

#include <algorithm>
#include <set>
#include <utility>

#include "memory/dependencies.h"
#include "program/uses.h"

namespace ortrain {
namespace {

/// Buffers up to this size count as free. So the scalars that all updates read are computed at once.
constexpr int64_t scalar_bytes = 16;

bool is_stage(const Kernel& kernel, kernel::Collective::Stage stage) {
    const auto* collective = std::get_if<kernel::Collective>(&kernel.kind);
    return collective && collective->stage == stage;
}

class Scheduler {
public:
    explicit Scheduler(const Program& program)
        : graph_(program), tasks_(program.kernels.size()), holdings_(program.buffers.size()) {
        const std::vector<Pinning> pins = pinnings(program);
        for (BufferId buffer = 0; buffer < std::ssize(holdings_); ++buffer) {
            const std::vector<int>& users = graph_.users[buffer];
            if (users.empty()) continue;
            const int64_t bytes =
                program.buffers[buffer].bytes > scalar_bytes ? program.buffers[buffer].bytes : 0;
            const int count = static_cast<int>(users.size());
            holdings_[buffer] = {pins[buffer].to_end ? 0 : bytes, count, count};
            if (!pins[buffer].from_start) tasks_[users.front()].allocates += bytes;
        }
        for (int kernel = 0; kernel < std::ssize(tasks_); ++kernel) {
            int64_t holds = 0;
            for (const View& input : program.kernels[kernel].inputs) {
                holds += std::min(holdings_[input.buffer].bytes, tasks_[kernel].allocates - holds);
                holdings_[input.buffer].read_in_parts |= input.offset != 0;
            }
            tasks_[kernel].lazy = holds < tasks_[kernel].allocates && !is_gemm(program.kernels[kernel]);
            tasks_[kernel].waiting = static_cast<int>(graph_.predecessors[kernel].size());
        }
        stretch_collectives(program);
    }

    std::vector<int> order() && {
        for (int kernel = 0; kernel < std::ssize(tasks_); ++kernel) {
            if (graph_.predecessors[kernel].empty()) unblocked_.push_back(kernel);
        }
        admit_unblocked();
        for (int kernel = 0; kernel < std::ssize(tasks_); ++kernel) {
            run_what_pays();
            if (!tasks_[kernel].lazy) run_with_predecessors(kernel);
        }
        for (int kernel = 0; kernel < std::ssize(tasks_); ++kernel) run_with_predecessors(kernel);
        return std::move(order_);
    }

private:
    struct Task {
        int64_t allocates = 0;
        bool lazy = false;  ///< runs only on demand. Its successors are unblocked as soon as it is
        int waiting = 0;    ///< for so many predecessors
        bool done = false;
        bool starts = false;    ///< a collective
        bool finishes = false;  ///< one
    };

    struct Holding {
        int64_t bytes = 0;  ///< that come free after the last user
        int users_left = 0;
        int users_blocked = 0;  ///< those of them that wait for a predecessor, or are lazy

        /// As by the pieces of a chunked stretch, which would all run at once if they shared the credit for
        /// it.
        bool read_in_parts = false;
    };

    /// A collective starts as soon as it can, and finishes only when the next one is ready to start. So the
    /// next waits for it to start, not to finish, and then pulls the finish ahead of itself.
    void stretch_collectives(const Program& program) {
        int last_start = -1;
        for (int kernel = 0; kernel < std::ssize(tasks_); ++kernel) {
            Task& task = tasks_[kernel];
            task.starts = is_stage(program.kernels[kernel], kernel::Collective::Stage::Start);
            task.finishes = is_stage(program.kernels[kernel], kernel::Collective::Stage::Finish);
            if (!task.starts) continue;
            task.lazy = false;
            if (const int earlier = std::exchange(last_start, kernel); earlier >= 0) {
                std::erase(graph_.successors[earlier + 1], kernel);
                graph_.successors[earlier].push_back(kernel);
            }
        }
    }

    /// What running the kernel frees, less what it allocates. A buffer's last users share the credit for it.
    int64_t gain(int kernel) const {
        int64_t bytes = -tasks_[kernel].allocates;
        for (const int predecessor : graph_.predecessors[kernel]) {
            if (!tasks_[predecessor].done) bytes -= tasks_[predecessor].allocates;
        }
        for (const BufferId buffer : graph_.buffers[kernel]) {
            const Holding& holding = holdings_[buffer];
            const Task& writer = tasks_[graph_.users[buffer].front()];
            const int on_demand = writer.lazy && !writer.done ? 1 : 0;
            if (holding.users_blocked == on_demand && (holding.users_left == 1 || !holding.read_in_parts))
                bytes += holding.bytes / (holding.users_left - on_demand);
        }
        return bytes;
    }

    void run_what_pays() {
        while (!candidates_.empty()) {
            const int kernel = candidates_.extract(candidates_.begin()).value().second;
            if (!tasks_[kernel].done && (tasks_[kernel].starts || gain(kernel) >= 0))
                run_with_predecessors(kernel);
        }
    }

    void run_with_predecessors(int last) {
        std::vector<std::pair<int, size_t>> path{{last, 0}};  // a kernel, and its next predecessor
        while (!path.empty()) {
            const auto [kernel, next] = path.back();
            if (!tasks_[kernel].done && next < graph_.predecessors[kernel].size()) {
                ++path.back().second;
                path.emplace_back(graph_.predecessors[kernel][next], 0);
            } else {
                if (!tasks_[kernel].done) run(kernel);
                path.pop_back();
            }
        }
    }

    void run(int kernel) {
        order_.push_back(kernel);
        tasks_[kernel].done = true;
        for (const BufferId buffer : graph_.buffers[kernel]) {
            if (--holdings_[buffer].users_left == 1) reconsider_users(buffer);
        }
        if (tasks_[kernel].lazy) {
            count_as_unblocked(kernel);
        } else {
            unblock_successors(kernel);
            admit_unblocked();
        }
    }

    void unblock_successors(int kernel) {
        for (const int successor : graph_.successors[kernel]) {
            if (--tasks_[successor].waiting == 0) unblocked_.push_back(successor);
        }
    }

    void admit_unblocked() {
        while (!unblocked_.empty()) {
            const int kernel = unblocked_.back();
            unblocked_.pop_back();
            if (tasks_[kernel].lazy) {
                unblock_successors(kernel);
            } else {
                count_as_unblocked(kernel);
                consider(kernel);
            }
        }
    }

    void count_as_unblocked(int kernel) {
        for (const BufferId buffer : graph_.buffers[kernel]) {
            if (--holdings_[buffer].users_blocked == 0) reconsider_users(buffer);
        }
    }

    void reconsider_users(BufferId buffer) {
        for (const int user : graph_.users[buffer]) consider(user);
    }

    void consider(int kernel) {
        const Task& task = tasks_[kernel];
        if (!task.done && !task.lazy && !task.finishes && task.waiting == 0)
            candidates_.emplace(task.allocates, kernel);
    }

    Dependencies graph_;
    std::vector<Task> tasks_;
    std::vector<Holding> holdings_;
    std::vector<int> unblocked_;                    ///< whose last wait has just ended
    std::set<std::pair<int64_t, int>> candidates_;  ///< whose gain has changed, the least allocation first
    std::vector<int> order_;
};

}  // namespace

std::vector<int> schedule(const Program& program) { return Scheduler(program).order(); }

}  // namespace ortrain
