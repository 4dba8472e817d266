#pragma once

#include <cstdint>
#include <functional>

/// A thread pool for a shared machine. Each calling thread has its own, which ends with it.
namespace ortrain {

/// Calls `task` once with each part below `parts`, on up to that many threads. A part whose worker is not
/// scheduled in time runs on the caller, so parts must not wait for each other. `task` must not throw.
void run_parts(int parts, const std::function<void(int part)>& task);

/// Calls `work` with each number below `count`, on `threads` threads, or with 0 on usable_cores(). Of its
/// exceptions, the lowest number's is thrown again.
void in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& work);

}  // namespace ortrain
