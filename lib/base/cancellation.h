#pragma once

#include <functional>

/// Lets a program that embeds ortrain stop long work, where the binary would die of a signal.
namespace ortrain {

/// It is no std::exception, so that nothing which recovers from an error catches it.
struct Cancelled {};

/// For the calling thread. Null removes it.
void set_cancellation_check(std::function<bool()> is_cancelled);

/// Throws Cancelled if this thread's check says so. Call it between pieces of work that may be abandoned.
void cancellation_point();

}  // namespace ortrain
