#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "kernels/cpu/range.h"

namespace ortrain::cpu {

/// How one kernel shares its work among threads. The shares are settled when the kernel is prepared, and do
/// not depend on which thread then runs each, so neither does the order of any sum.
class Team {
public:
    Team() = default;

    /// For `items` that can be done apart, and take about `work` operations on single elements in all.
    Team(int threads, int64_t items, double work);

    /// Into how many shares each item must be cut to keep all the threads about equally busy.
    static int64_t shares_of_each(int threads, int64_t items, double work);

    int parts() const { return parts_; }
    Range share(int part) const { return Range{0, items_}.share(part, parts_); }

    /// Calls `task(part, items)` for every part, with denormals flushed to zero. It must not throw.
    template <class Task>
    void run(const Task& task) const {
        run_parts(std::cref(task));
    }

    /// As run(), but a part that is done takes more items, since cores are seldom equally fast. It is for
    /// tasks whose result does not depend on which part gets an item.
    template <class Task>
    void run_balanced(const Task& task) const {
        const int64_t pieces = std::min(items_, most_pieces_per_thread * parts_);
        std::atomic<int64_t> next = parts_;
        run([&](int part, Range) {
            for (int64_t piece = part; piece < pieces; piece = next++)
                task(part, Range{0, items_}.share(piece, pieces));
        });
    }

    /// Into how many more shares it is worth cutting that many, at most, for the sake of balance.
    static int64_t pieces_for(int threads, int64_t shares, double work);

private:
    static constexpr int64_t most_pieces_per_thread = 8;

    void run_parts(const std::function<void(int, Range)>& task) const;

    int64_t items_ = 1;
    int parts_ = 1;
};

}  // namespace ortrain::cpu
