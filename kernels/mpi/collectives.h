#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "kernels/mpi/library.h"

namespace ortrain::mpi {

/// Collectives on host memory. None blocks within MPI, so the heartbeat gets its turns.
class HostCollectives final : public Collectives {
public:
    HostCollectives(Library& mpi, RankMonitor& monitor, Ranks ranks)
        : mpi_(mpi), monitor_(monitor), ranks_(ranks) {}
    ~HostCollectives() override;

    void start(CollectiveKind kind, DType dtype, const std::byte* from, std::byte* to,
               int64_t count) override;
    void progress() override;
    void finish() override;

    // These wait for their results.
    void bitwise_or(std::span<std::byte> bytes);
    std::vector<std::string> all_gather(const std::string& mine);

private:
    /// Where each rank's elements lie in an array.
    struct Layout {
        std::vector<int> counts;
        std::vector<int> starts;

        Layout() = default;
        explicit Layout(std::vector<int> of_ranks);
        int total() const { return starts.back() + counts.back(); }
    };

    void queue_all_reduce(std::byte* array, int64_t count, int64_t width, Handle type, Handle operation);
    void queue_bf16_sum(CollectiveKind kind, const std::byte* from, std::byte* to, int count);

    Library& mpi_;
    RankMonitor& monitor_;
    Ranks ranks_;

    /// The stages of the collective that is under way. Each starts when the one before has ended, and gives
    /// its request if it has one.
    std::deque<std::function<std::optional<Handle>()>> stages_;
    std::optional<Handle> request_;

    // For sums of bfloat16.
    Layout shares_;
    Layout terms_layout_;
    std::vector<uint16_t> terms_;
};

}  // namespace ortrain::mpi
