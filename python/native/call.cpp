#include "python/native/call.h"

#include <cxxabi.h>
#include <unistd.h>

namespace ortrain::python {
namespace {

using namespace std::chrono_literals;

/// The innermost on this thread, since a callback may make another.
thread_local Call* current = nullptr;

/// As Python exits, it ends a daemon thread that asks for the GIL by unwinding it, which would abort the
/// process at the first frame that may not throw. So the thread waits for the end, as it does from
/// Python 3.14 on.
void unless_python_exits(const std::function<void()>& work) {
    try {
        work();
    } catch (const abi::__forced_unwind&) {
        for (;;) pause();
    }
}

}  // namespace

api::Options options_from(const GivenOptions& given) {
    api::Options options;
    for (const auto& [name, value] : given) options.emplace_back(text_of(name), text_of(value));
    return options;
}

void Call::hear(api::Level level, const std::string& sentence) {
    Call* const call = current;
    if (call) call->in_python([&] { call->listener_(static_cast<int>(level), bytes_of(sentence)); });
}

void Call::make(const std::function<void()>& work) {
    Call* const outer = std::exchange(current, this);
    api::set_cancellation_check([] { return current && current->is_cancelled(); });
    std::exception_ptr failure;
    PyThreadState* const released = PyEval_SaveThread();
    try {
        work();
    } catch (...) {
        failure = std::current_exception();
    }
    unless_python_exits([&] { PyEval_RestoreThread(released); });
    current = outer;
    if (first_raised_) std::rethrow_exception(first_raised_);
    if (failure) std::rethrow_exception(failure);
}

bool Call::tell(const nb::callable& callback, std::string_view text) {
    if (raised_ == 0) in_python([&] { callback(bytes_of(text)); });
    return raised_ == 0;
}

void Call::in_python(const std::function<void()>& work) {
    unless_python_exits([&] {
        const PyGILState_STATE before = PyGILState_Ensure();
        try {
            work();
        } catch (const std::exception&) {
            if (++raised_ == 1) first_raised_ = std::current_exception();
        }
        PyGILState_Release(before);
    });
}

bool Call::is_cancelled() {
    // Seldom, since a busy thread keeps the GIL for 5 ms each time that it is asked for it.
    if (const auto now = std::chrono::steady_clock::now(); now >= next_signal_check_) {
        next_signal_check_ = now + 100ms;
        in_python([] {
            if (PyErr_CheckSignals() != 0) throw nb::python_error();
        });
    }
    return raised_ > tolerated_;
}

}  // namespace ortrain::python
