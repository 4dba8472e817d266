#pragma once

#include <future>

#include "engine/feed.h"
#include "inputs/pass.h"
#include "inputs/prefetcher.h"

namespace ortrain {

/// Whether gathering for the host is worth a thread and buffers of its own. Otherwise it writes straight into
/// the arena.
bool gathers_ahead(const Examples& examples);

/// The batches of a pass, on their way into an arena. The pass must outlive it, and it its feeds.
class BatchLoader {
public:
    /// With a seed it shuffles and augments, and makes synthetic examples.
    BatchLoader(const Pass& pass, Provider& provider, std::optional<uint64_t> seed);

    /// Batches count from 0 through all epochs. `next` is the one to gather meanwhile.
    FedBatch at(int64_t batch, std::optional<int64_t> next);

    /// Goes once through a pass whose batches are whole, and of which the ranks take turns.
    void for_each(const DataParallel& parallel, const std::function<void(const Feed&)>& visit);

    /// A batch of nothing but the pass's filler.
    Feed fillers();

    /// Spent gathering since the last call, or waiting for that.
    double take_seconds() { return std::exchange(seconds_, 0); }

private:
    void write(const Part& part, const Step& step, Executor& executor);
    void write_from_host(const Part& part, const Step& step, Executor& executor);
    void check_fits(const Part& part, Value input) const;
    void expect(const Part& part);
    void gather(const Part& part, const Field& field, const Tensor& batch) const;
    const Tensor& synthetic(const Part& part, Value input);
    Tensor staged(const Part& part, const Field& field);

    const Pass& pass_;
    BatchSampler sampler_;
    uint64_t seed_;
    std::unique_ptr<Prefetcher> prefetcher_;  ///< for a device
    bool gathers_ahead_;
    double seconds_ = 0;
    std::map<std::pair<std::string, int64_t>, Tensor> synthetic_;  ///< by input and first example
    std::map<std::string, std::vector<std::byte>> staging_;
    Part expected_;
    std::future<void> gathering_;  ///< last, so that it ends before what it writes to
};

}  // namespace ortrain
