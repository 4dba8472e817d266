#pragma once

#include "base/log.h"
#include "ortrain/ortrain.h"

/// What every call of the public API shares.
namespace ortrain::api {

/// Throws the exception that is being handled again, as the public Error.
[[noreturn]] void rethrow_public();

/// The call's result. No other exception than the public Error leaves it.
decltype(auto) guarded(const auto& call) {
    try {
        return call();
    } catch (...) {
        rethrow_public();
    }
}

/// Tells the process's listener, but each sentence only once.
Log public_log();

}  // namespace ortrain::api
