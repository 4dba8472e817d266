#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

/// What the doubles of NVIDIA's libraries share. They refuse whatever the documentation forbids, and whatever
/// they do not model, with an error status and a line on stderr that starts with "emulated GPU".
namespace ortrain::emulation {

struct Refusal {
    std::string reason;
};

inline void require(bool holds, const char* rule) {
    if (!holds) throw Refusal{rule};
}

/// An environment variable, EMULATED_GPU_<name>.
std::string setting(std::string_view name);
int64_t setting(std::string_view name, int64_t fallback);

/// 90 stands for sm_90.
inline int architecture() { return static_cast<int>(setting("ARCHITECTURE", 90)); }

/// Adds a line to the file EMULATED_GPU_TRACE.
void trace(std::string_view line);

void report(std::string_view call, const Refusal& refusal);

std::recursive_mutex& gpu_mutex();

/// For work in a stream that waits for another process. It sleeps a moment, and lets queries through.
void idle();

/// The lock for a call that another thread may make while the stream is stuck.
std::unique_lock<std::recursive_mutex> query_lock();

/// The body of a function of the API. It returns its status, or nothing for success, which is always zero.
template <class Status, class Body>
Status call(const char* name, Status refused, const Body& body,
            std::unique_lock<std::recursive_mutex> /*lock*/ = std::unique_lock(gpu_mutex())) {
    trace(name);
    try {
        if constexpr (std::is_void_v<decltype(body())>) {
            body();
            return Status{};
        } else {
            return body();
        }
    } catch (const Refusal& refusal) {
        report(name, refusal);
        return refused;
    }
}

// ---- Handles. Those that are left at exit are reported ----

struct Object {
    const std::type_info* type;
    std::shared_ptr<void> held;
};

std::map<const void*, Object>& objects();

template <class T, class Handle>
T& create(Handle* handle) {
    require(handle != nullptr, "there is nowhere to put the handle");
    const auto made = std::make_shared<T>();
    objects()[made.get()] = {&typeid(T), made};
    *handle = reinterpret_cast<Handle>(made.get());
    return *made;
}

template <class T>
std::shared_ptr<T> share(const void* handle) {
    const auto found = objects().find(handle);
    require(found != objects().end() && *found->second.type == typeid(T),
            "a handle is null, destroyed or of another kind");
    return std::static_pointer_cast<T>(found->second.held);
}

template <class T>
T& get(const void* handle) {
    return *share<T>(handle);
}

template <class T>
void destroy(const void* handle) {
    share<T>(handle);
    objects().erase(handle);
}

// ---- Memory ----

struct Range {
    const void* first = nullptr;
    int64_t bytes = 0;

    bool overlaps(const Range& other) const;
    bool is_aligned(uint64_t alignment) const { return reinterpret_cast<uint64_t>(first) % alignment == 0; }
};

enum class Space : uint8_t { Pageable, Pinned, Mapped, Device };

/// A range that starts in an allocation must end in it, and a device's must be the current one's.
Space space_of(const Range& range);

/// Of the calling thread.
int current_device();

// ---- Streams ----

/// Nothing runs until the host waits for it, or for something that does. So a missing wait shows.
///
/// The work uses `memory`, which must be the device's both now and then.
void enqueue(cudaStream_t stream, std::vector<Range> memory, std::function<void()> work);

void finish_all_streams();

/// For calls that allocate or wait.
void require_no_capture();

}  // namespace ortrain::emulation
