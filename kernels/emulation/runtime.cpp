#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>

#include "kernels/emulation/gpu.h"

// The CUDA runtime: devices, memory, streams, events and graphs.
namespace ortrain::emulation {
namespace {

thread_local int device_of_thread = 0;

int64_t device_count() { return setting("DEVICES", 8); }
int64_t device_bytes() { return setting("BYTES", int64_t{16} << 30); }
int64_t overlap_milliseconds() { return setting("OVERLAP_MS", 0); }

/// Work runs long after its call, and the order in which it does shows what overlapped.
void trace_work(std::string_view what) {
    if (overlap_milliseconds() > 0) trace(fmt::format("ran: {}", what));
}

// ---- Memory ----

struct Allocation {
    std::unique_ptr<void, decltype([](void* held) { std::free(held); })> memory;
    int64_t bytes = 0;
    Space space = Space::Device;
    int device = 0;
};

int64_t free_bytes() {
    int64_t free = device_bytes();
    for (const auto& [address, object] : objects()) {
        if (*object.type != typeid(Allocation)) continue;
        const auto& allocation = *static_cast<const Allocation*>(object.held.get());
        if (allocation.space == Space::Device && allocation.device == current_device())
            free -= allocation.bytes;
    }
    return free;
}

cudaError_t allocate(void** pointer, int64_t bytes, Space space) {
    require_no_capture();
    require(bytes > 0, "an empty allocation is not modelled");
    if (space == Space::Device && bytes > free_bytes()) return cudaErrorMemoryAllocation;
    if (posix_memalign(pointer, 256, bytes) != 0) return cudaErrorMemoryAllocation;
    if (space != Space::Pinned) std::memset(*pointer, 0xff, bytes);  // NaN in every type of float
    const auto allocation = std::make_shared<Allocation>(nullptr, bytes, space, current_device());
    allocation->memory.reset(*pointer);
    objects()[*pointer] = {&typeid(Allocation), allocation};
    return cudaSuccess;
}

void release(void* pointer, bool of_device) {
    require_no_capture();
    require((get<Allocation>(pointer).space == Space::Device) == of_device,
            "the memory came from the other allocator");
    finish_all_streams();
    destroy<Allocation>(pointer);
}

// ---- Streams ----

using Work = std::function<void()>;

struct Stream;

struct Graph {
    std::vector<Work> nodes;
};

struct ExecutableGraph : Graph {};

struct Capture {
    Stream* origin = nullptr;
    Graph graph;
    std::map<Stream*, int64_t> joined;  ///< of each forked stream's work, how much the origin has waited for
};

thread_local Capture* capture_of_thread = nullptr;

struct Stream {
    int device = current_device();
    std::deque<Work> waiting;
    int64_t issued = 0;
    int64_t done = 0;
    std::shared_ptr<Capture> capture;
    int64_t captured = 0;
    int64_t last_graph = 0;   ///< `issued`, as of its launch
    int64_t last_upload = 0;  ///< and of the last copy from the host
    int64_t awaited = 0;      ///< and of the last event that another stream waits for

    void add(Work work) {
        (capture ? captured : issued) += 1;
        capture ? capture->graph.nodes.push_back(std::move(work)) : waiting.push_back(std::move(work));
    }

    void run_until(int64_t count) {
        while (issued - std::ssize(waiting) < count) {
            const Work work = std::move(waiting.front());
            waiting.pop_front();
            const int caller = std::exchange(device_of_thread, device);
            work();
            ++done;
            device_of_thread = caller;
        }
    }
};

/// The work of a stream up to some point.
struct Event {
    std::shared_ptr<Stream> stream;
    int64_t count = 0;
    std::shared_ptr<Capture> capture;
};

/// As on a GPU, a fault in a kernel fails every wait from then on.
bool has_faulted = false;

void run_until(Stream& stream, int64_t count) try {
    if (!has_faulted) stream.run_until(count);
} catch (const Refusal& refusal) {
    report("on the device", refusal);
    has_faulted = true;
}

cudaError_t wait_for(Stream& stream, int64_t count) {
    require_no_capture();
    require(!stream.capture, "the stream is being captured");
    run_until(stream, count);
    return has_faulted ? cudaErrorLaunchFailure : cudaSuccess;
}

/// Returns whether any stream but `own` has an upload that nothing waits for yet.
bool run_uploads_beside(const Stream& own) {
    bool has_run = false;
    for (const auto& [handle, object] : objects()) {
        if (*object.type != typeid(Stream) || object.held.get() == &own) continue;
        auto& stream = *static_cast<Stream*>(object.held.get());
        has_run |= stream.awaited < stream.last_upload;
        run_until(stream, stream.last_upload);
    }
    return has_run;
}

/// A graph takes time on a GPU, in which other threads make calls and other streams go as far as their events
/// let them. Here it lasts until an upload has passed it, or for EMULATED_GPU_OVERLAP_MS.
void let_uploads_pass(cudaStream_t handle) {
    using namespace std::chrono;
    const auto end = steady_clock::now() + milliseconds(overlap_milliseconds());
    for (; steady_clock::now() < end; std::this_thread::sleep_for(1ms)) {
        const std::scoped_lock lock(gpu_mutex());
        const Stream& own = get<Stream>(handle);
        if (own.done >= own.last_graph || run_uploads_beside(own)) return;
    }
}

Stream& usable(cudaStream_t handle) {
    Stream& stream = get<Stream>(handle);
    require(stream.device == current_device(), "the stream is another device's");
    return stream;
}

void wait_in_capture(Stream& stream, const Event& event) {
    require(event.capture != nullptr, "a captured stream waits for work from outside the capture");
    require(event.capture->origin != nullptr, "the event is of a capture that has ended");
    require(!stream.capture || stream.capture == event.capture, "two captures would merge");
    stream.capture = event.capture;
    if (&stream == event.capture->origin) {
        event.capture->joined[event.stream.get()] = event.count;
    } else {
        event.capture->joined.try_emplace(&stream, -1);
    }
}

/// Makes every device but the first a slow one.
void lag() {
    static const int64_t milliseconds = setting("LAG", 0);
    for (int64_t i = 0; i < milliseconds && current_device() > 0; ++i) idle();
}

template <class Body>
cudaError_t runtime_call(const char* name, const Body& body) {
    return call(name, cudaErrorInvalidValue, body);
}

}  // namespace

int current_device() { return device_of_thread; }

Space space_of(const Range& range) {
    auto found = objects().upper_bound(range.first);
    if (found == objects().begin() || *(--found)->second.type != typeid(Allocation)) return Space::Pageable;
    const auto& allocation = *static_cast<const Allocation*>(found->second.held.get());
    const auto offset = reinterpret_cast<int64_t>(range.first) - reinterpret_cast<int64_t>(found->first);
    if (offset >= allocation.bytes) return Space::Pageable;
    require(offset + range.bytes <= allocation.bytes, "an operand runs past the end of its allocation");
    require(allocation.space != Space::Device || allocation.device == current_device(),
            "the memory is another device's");
    return allocation.space;
}

void enqueue(cudaStream_t stream, std::vector<Range> memory, std::function<void()> work) {
    const bool is_kernel = !memory.empty();
    const auto check = [memory = std::move(memory)] {
        for (const Range& range : memory)
            require(range.bytes == 0 || space_of(range) >= Space::Mapped,
                    "the device is given the host's memory, or freed memory");
    };
    check();
    usable(stream).add([check, is_kernel, work = std::move(work)] {
        check();
        if (is_kernel) lag();
        work();
    });
}

void finish_all_streams() {
    for (const auto& [handle, object] : objects()) {
        if (*object.type != typeid(Stream)) continue;
        auto& stream = *static_cast<Stream*>(object.held.get());
        run_until(stream, stream.issued);
    }
}

void require_no_capture() { require(capture_of_thread == nullptr, "this call is illegal during a capture"); }

}  // namespace ortrain::emulation

using namespace ortrain::emulation;

const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorMemoryAllocation ? "out of memory" : "refused by the emulation";
}

cudaError_t cudaGetLastError() { return has_faulted ? cudaErrorLaunchFailure : cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
    if (setting("DRIVER", 1) == 0) return cudaErrorInsufficientDriver;
    if (device_count() == 0) return cudaErrorNoDevice;
    *count = static_cast<int>(device_count());
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
    device_of_thread = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
    *device = current_device();
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    return runtime_call(__func__, [&] {
        require(device >= 0 && device < device_count(), "there is no such device");
        const bool is_major = attribute == cudaDevAttrComputeCapabilityMajor;
        require(is_major || attribute == cudaDevAttrComputeCapabilityMinor, "the attribute is not modelled");
        *value = is_major ? architecture() / 10 : architecture() % 10;
    });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    return runtime_call(__func__, [&] {
        *free = free_bytes();
        *total = device_bytes();
    });
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
    return runtime_call(__func__, [&] { return allocate(pointer, bytes, Space::Device); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
    return runtime_call(__func__, [&] {
        return allocate(pointer, bytes, (flags & cudaHostAllocMapped) != 0 ? Space::Mapped : Space::Pinned);
    });
}

cudaError_t cudaFree(void* pointer) {
    return runtime_call(__func__, [&] { release(pointer, true); });
}

cudaError_t cudaFreeHost(void* pointer) {
    return runtime_call(__func__, [&] { release(pointer, false); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        require(kind >= cudaMemcpyHostToDevice && kind <= cudaMemcpyDeviceToDevice,
                "the kind is not modelled");
        const Range source{from, static_cast<int64_t>(bytes)};
        const Range target{to, static_cast<int64_t>(bytes)};
        require(!source.overlaps(target), "the source and the target overlap");
        const auto check = [=] {
            require((space_of(source) == Space::Device) == (kind != cudaMemcpyHostToDevice) &&
                        (space_of(target) == Space::Device) == (kind != cudaMemcpyDeviceToHost),
                    "the pointers do not match the kind of copy");
            require(space_of(source) != Space::Pageable && space_of(target) != Space::Pageable,
                    "a copy of pageable memory would not be asynchronous");
        };
        check();
        enqueue(stream, {}, [=] {
            check();
            std::memcpy(to, from, bytes);
            if (kind == cudaMemcpyHostToDevice) trace_work(fmt::format("upload of {} bytes", bytes));
        });
        if (kind == cudaMemcpyHostToDevice) usable(stream).last_upload = usable(stream).issued;
    });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
    return runtime_call(__func__, [&] {
        require(flags == cudaStreamNonBlocking, "the legacy stream is not modelled");
        create<Stream>(stream);
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    return runtime_call(__func__, [&] {
        wait_for(get<Stream>(handle), get<Stream>(handle).issued);
        destroy<Stream>(handle);
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    let_uploads_pass(handle);
    return runtime_call(__func__, [&] { return wait_for(get<Stream>(handle), get<Stream>(handle).issued); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
    return runtime_call(__func__, [&] { create<Event>(event); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return runtime_call(__func__, [&] { destroy<Event>(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    return runtime_call(__func__, [&] {
        const Stream& stream = usable(handle);
        get<Event>(event) = {share<Stream>(handle), stream.capture ? stream.captured : stream.issued,
                             stream.capture};
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    return runtime_call(__func__, [&] {
        const Event& event = get<Event>(handle);
        require(!event.capture, "the event was recorded in a capture");
        return event.stream ? wait_for(*event.stream, event.count) : cudaSuccess;
    });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
    const auto query = [&] {
        const Event& event = get<Event>(handle);
        require(!event.capture, "the event was recorded in a capture");
        if (has_faulted) return cudaErrorLaunchFailure;
        return !event.stream || event.stream->done >= event.count ? cudaSuccess : cudaErrorNotReady;
    };
    return call(__func__, cudaErrorInvalidValue, query, query_lock());
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned flags) {
    return runtime_call(__func__, [&] {
        Stream& stream = usable(handle);
        const Event event = get<Event>(awaited);
        require(flags == 0, "external events are not modelled");
        require(event.stream != nullptr, "the event was never recorded, so nothing would be waited for");
        if (stream.capture || event.capture) return wait_in_capture(stream, event);
        event.stream->awaited = std::max(event.stream->awaited, event.count);
        stream.add([event] { event.stream->run_until(event.count); });
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    return runtime_call(__func__, [&] {
        require_no_capture();
        require(mode == cudaStreamCaptureModeThreadLocal, "the mode is not modelled");
        Stream& stream = usable(handle);
        require(!stream.capture, "the stream is being captured already");
        stream.capture = std::make_shared<Capture>(&stream);
        capture_of_thread = stream.capture.get();
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
    return runtime_call(__func__, [&] {
        Stream& stream = usable(handle);
        require(stream.capture && stream.capture.get() == capture_of_thread &&
                    capture_of_thread->origin == &stream,
                "this thread did not begin a capture on the stream");
        const std::shared_ptr<Capture> capture = std::exchange(stream.capture, nullptr);
        capture_of_thread = nullptr;
        capture->origin = nullptr;
        Graph recorded = std::exchange(capture->graph, {});
        bool is_joined = true;
        for (const auto& [forked, count] : capture->joined) {
            is_joined = is_joined && count == forked->captured;
            forked->capture = nullptr;
        }
        require(is_joined, "a stream that was forked has not been joined");
        create<Graph>(graph) = std::move(recorded);
    });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
    return runtime_call(__func__, [&] {
        require_no_capture();
        require(flags == 0, "the flags are not modelled");
        const Graph& recorded = get<Graph>(graph);
        create<ExecutableGraph>(executable).nodes = recorded.nodes;
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return runtime_call(__func__, [&] {
        require(!usable(stream).capture, "a graph cannot be launched into a capture");
        enqueue(stream, {}, [graph = share<ExecutableGraph>(executable)] {
            for (const Work& node : graph->nodes) node();
            trace_work("graph");
        });
        usable(stream).last_graph = usable(stream).issued;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return runtime_call(__func__, [&] { destroy<Graph>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return runtime_call(__func__, [&] { destroy<ExecutableGraph>(executable); });
}
