#include "api/boundary.h"

#include <cxxabi.h>

#include <mutex>
#include <set>

#include "base/cancellation.h"
#include "base/error.h"

namespace ortrain::api {
namespace {

std::mutex listener_mutex;
Listener current_listener;

void tell(Level level, const std::string& sentence) {
    std::unique_lock lock(listener_mutex);
    const Listener listener = current_listener;
    lock.unlock();  // so that it may call the library
    if (listener) return listener(level, sentence);
    if (level == Level::Warning) fmt::print(stderr, "ortrain: warning: {}\n", sentence);
}

}  // namespace

const char* version() noexcept { return ORTRAIN_VERSION; }

Error::~Error() = default;

void set_listener(Listener listener) {
    const std::scoped_lock lock(listener_mutex);
    current_listener = std::move(listener);
}

void set_cancellation_check(std::function<bool()> is_cancelled) {
    ortrain::set_cancellation_check(std::move(is_cancelled));
}

void rethrow_public() {
    try {
        throw;
    } catch (const Error&) {
        throw;
    } catch (const Cancelled&) {
        throw Error(Fault::Cancelled, "cancelled");
    } catch (const ortrain::Error& error) {
        throw Error(static_cast<Fault>(error.fault()), error.what());
    } catch (const std::filesystem::filesystem_error& error) {
        throw Error(Fault::BadInput, fmt::format("{}: {}", error.path1().string(), error.code().message()));
    } catch (const std::bad_alloc&) {
        throw Error(Fault::OverLimit,
                    "out of memory; use a smaller batch, and see what one needs in the plan");
    } catch (const std::exception& error) {
        throw Error(Fault::Internal, fmt::format("a fault in ortrain itself: {}", error.what()));
    } catch (const abi::__forced_unwind&) {  // a thread that is being cancelled
        throw;
    } catch (...) {
        throw Error(Fault::Internal, "the listener threw something that is no std::exception");
    }
}

Log public_log() {
    const auto once = [](Level level) {
        return [level, said = std::make_shared<std::set<std::string>>()](const std::string& sentence) {
            if (said->insert(sentence).second) tell(level, sentence);
        };
    };
    return {once(Level::Note), once(Level::Warning)};
}

}  // namespace ortrain::api
