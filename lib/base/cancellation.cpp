#include "base/cancellation.h"

namespace ortrain {
namespace {

thread_local std::function<bool()> check;

}  // namespace

void set_cancellation_check(std::function<bool()> is_cancelled) { check = std::move(is_cancelled); }

void cancellation_point() {
    // A copy, since the check may call the library and so replace itself.
    if (const std::function<bool()> is_cancelled = check; is_cancelled && is_cancelled()) throw Cancelled();
}

}  // namespace ortrain
