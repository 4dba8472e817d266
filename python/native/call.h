#pragma once

#include <nanobind/nanobind.h>
#include <ortrain/ortrain.h>

#include <chrono>

namespace ortrain::python {

namespace nb = nanobind;

/// Text crosses as bytes, since a path need not be UTF-8 and a message may quote one.
inline std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

using GivenOptions = std::vector<std::pair<nb::bytes, nb::bytes>>;
api::Options options_from(const GivenOptions& given);

/// One call of the library, made without the GIL. What Python raises meanwhile, in a callback or on a signal,
/// cancels the call, and is raised again once the library has wound down.
class Call {
public:
    /// `listener` takes a level and a sentence.
    explicit Call(nb::callable listener) : listener_(std::move(listener)) {}

    /// Passes on what the library says on this thread.
    static void hear(api::Level level, const std::string& sentence);

    void make(const std::function<void()>& work);

    /// Calls back with the text. Returns false once anything has been raised.
    bool tell(const nb::callable& callback, std::string_view text);

    /// So many exceptions do not cancel the work, which ends in its own time.
    void tolerate(int exceptions) { tolerated_ = exceptions; }

private:
    void in_python(const std::function<void()>& work);
    bool is_cancelled();

    nb::callable listener_;
    std::exception_ptr first_raised_;
    int raised_ = 0;
    int tolerated_ = 0;
    std::chrono::steady_clock::time_point next_signal_check_;
};

}  // namespace ortrain::python
