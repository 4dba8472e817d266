#include "kernels/emulation/gpu.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace ortrain::emulation {
namespace {

constexpr std::chrono::milliseconds moment(1);

std::recursive_mutex idle_mutex;
bool is_idle = false;  ///< the holder of gpu_mutex() touches nothing

void set_idle(bool value) {
    const std::scoped_lock lock(idle_mutex);
    is_idle = value;
}

}  // namespace

std::string setting(std::string_view name) {
    const char* value = std::getenv(fmt::format("EMULATED_GPU_{}", name).c_str());
    return value != nullptr ? value : "";
}

int64_t setting(std::string_view name, int64_t fallback) {
    const std::string value = setting(name);
    return value.empty() ? fallback : std::stoll(value);
}

void trace(std::string_view line) {
    static std::FILE* const file = std::fopen(setting("TRACE").c_str(), "a");
    if (file == nullptr) return;
    fmt::print(file, "{}\n", line);
    std::fflush(file);
}

void report(std::string_view call, const Refusal& refusal) {
    fmt::print(stderr, "emulated GPU: {}: {}\n", call, refusal.reason);
}

std::recursive_mutex& gpu_mutex() {
    static std::recursive_mutex mutex;
    return mutex;
}

void idle() {
    set_idle(true);
    std::this_thread::sleep_for(moment);
    set_idle(false);
}

std::unique_lock<std::recursive_mutex> query_lock() {
    for (;; std::this_thread::sleep_for(moment)) {
        std::unique_lock lock(idle_mutex);
        if (is_idle) return lock;
        if (std::unique_lock gpu(gpu_mutex(), std::try_to_lock); gpu) return gpu;
    }
}

std::map<const void*, Object>& objects() {
    static struct Table {
        std::map<const void*, Object> live;

        ~Table() {
            for (const auto& [handle, object] : live)
                report("exit", {fmt::format("a {} was never released", object.type->name())});
        }
    } table;
    return table.live;
}

bool Range::overlaps(const Range& other) const {
    const auto distance = reinterpret_cast<int64_t>(other.first) - reinterpret_cast<int64_t>(first);
    return bytes > 0 && other.bytes > 0 && distance < bytes && -distance < other.bytes;
}

}  // namespace ortrain::emulation
