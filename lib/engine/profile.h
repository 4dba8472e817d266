#pragma once

#include <filesystem>

#include "program/cost.h"
#include "runtime/executor.h"

namespace ortrain {

/// Where the time of a training step goes.
class Profile {
public:
    /// Some kernels of one step.
    struct Row {
        std::string name;
        int64_t kernels = 0;
        double seconds = 0;
        Cost cost;

        void add(int64_t more_kernels, double more_seconds, const Cost& more) {
            kernels += more_kernels;
            seconds += more_seconds;
            cost = {cost.flops + more.flops, cost.bytes + more.bytes};
        }
    };

    enum class By : uint8_t { Kind, Node, Kernel };

    /// Runs the executor, and times its kernels if they are those of the first run, which must outlive it.
    void run(Executor& executor);

    int64_t steps() const { return steps_; }

    /// The provider's. Its arithmetic is the best of many tries, before and among the steps, since one try on
    /// a busy machine may be slower than the kernels were.
    std::optional<Peaks> measure_peaks() const;

    /// The slowest first. Each kernel counts with its median time, so a cold first step does not show.
    std::vector<Row> rows(By by) const;

    /// One typical step in Chrome's trace event format, which Perfetto opens.
    void write_trace(const std::filesystem::path& path) const;

private:
    static constexpr int64_t kept_steps = 31;

    const Kernel& kernel_at(int step) const;
    double median_seconds(int step) const;

    const Executable* executable_ = nullptr;
    int64_t steps_ = 0;
    double peak_flops_ = 0;
    double seconds_to_next_try_ = 0;
    std::vector<std::array<float, kept_steps>> seconds_;  ///< of each kernel in the latest steps, as a ring
};

}  // namespace ortrain
