#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "ops/collective_kind.h"

namespace ortrain {

/// Runs collectives on arrays in one provider's memory. All ranks start the same ones in the same order, and
/// each finishes before the next starts.
class Collectives {
public:
    virtual ~Collectives() = default;

    /// After the kernels that were launched before, and beside those that follow. `count` is that of the
    /// whole array, of bfloat16, float32 or float64; a share has count / ranks. An AllReduce has `from` equal
    /// to `to`.
    virtual void start(CollectiveKind kind, DType dtype, const std::byte* from, std::byte* to,
                       int64_t count) = 0;

    /// Called between kernels, for a library that moves data only while it is called.
    virtual void progress() {}

    /// Kernels that are launched from now on see the result.
    virtual void finish() = 0;
};

/// Where a process stands among those that train one model.
struct Ranks {
    int rank = 0;
    int count = 1;
    int local_rank = 0;  ///< among those on its machine
    int local_count = 1;
};

/// The processes of one launch. Its collectives are on host memory; all ranks call each, and wait for it.
class World {
public:
    virtual ~World() = default;

    virtual Ranks ranks() const = 0;

    /// Every rank's text, by rank.
    virtual std::vector<std::string> all_gather(const std::string& mine) = 0;

    /// Each number becomes its sum over the ranks.
    virtual void sum(std::span<double> numbers) = 0;

    /// As sum(), for bytes of which at most one rank's is not zero at each place.
    virtual void merge(std::span<std::byte> bytes) = 0;

    /// For providers that work in the host's memory.
    virtual std::unique_ptr<Collectives> host_collectives() = 0;

    /// Ends every rank.
    [[noreturn]] virtual void abort(int exit_code) = 0;
};

}  // namespace ortrain
