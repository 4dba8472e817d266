#pragma once

#include <set>

#include "program/program.h"

namespace ortrain {

/// For each buffer, the kernels that touch it: by their place in the Program, in order, and each once.
struct Uses {
    explicit Uses(const Program& program);

    /// Whether one kernel makes it for others, and nothing else sees it.
    bool is_private(BufferId buffer) const { return !is_port[buffer] && writers[buffer].size() == 1; }

    /// Whether a kernel strictly between the two writes it.
    bool changes_between(BufferId buffer, int after, int before) const;

    std::vector<std::vector<int>> readers;
    std::vector<std::vector<int>> writers;
    std::vector<bool> is_port;  ///< state, an input or an output
};

/// What some kernels touch.
struct Touched {
    std::set<BufferId> read;
    std::set<BufferId> written;

    void add(const Kernel& kernel);

    /// Whether a later kernel has to stay after them.
    bool must_precede(const Kernel& kernel) const;
};

/// Whether each kernel depends on one of the buffers, directly or through other kernels.
std::vector<bool> kernels_after(const Program& program, std::vector<bool> buffers);

/// The buffers that some GEMM depends on. A weight's gradient is not among them.
std::vector<bool> buffers_before_gemms(const Program& program);

/// A new buffer with the name and kind of another.
BufferId add_buffer_like(Program& program, BufferId model, int64_t bytes);

/// Whether the kernel multiplies matrices, in whatever guise: a MatMul, a Conv, attention, or the cell of a
/// Loop.
bool is_gemm(const Kernel& kernel);

}  // namespace ortrain
