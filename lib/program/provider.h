#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "program/collectives.h"
#include "program/kernel.h"

namespace ortrain {

/// What a kernel asks of the memory plan, and what it allows.
struct KernelNeeds {
    /// The output may take the input's place, if the two have the same layout, no other input views that
    /// buffer differently, and nothing needs the input afterwards.
    struct InPlace {
        int input = 0;
        int output = 0;
    };

    int64_t workspace_bytes = 0;
    std::vector<InPlace> in_place;
    int64_t kept_bytes = 0;  ///< from begin() through the runs that follow. Only within a Loop
};

/// Where a kernel's operands are, in the provider's memory. Each points at its view's element [0, ..., 0]:
/// the view's offset is already applied.
struct Operands {
    std::span<const std::byte* const> inputs;
    std::span<std::byte* const> outputs;
    std::byte* workspace = nullptr;  ///< dirty on entry, and lost on return
    std::byte* kept = nullptr;

    /// Within a Loop: the elements of the sequences that its next trip will touch, the largest first.
    std::span<const std::span<const std::byte>> upcoming;
};

/// A kernel with every choice made: algorithm, tiling, generated code.
class PreparedKernel {
public:
    virtual ~PreparedKernel() = default;

    virtual KernelNeeds needs() const = 0;

    /// Before the first trip of a Loop, with that trip's addresses. Only what stays the same holds a value
    /// yet.
    virtual void begin(const Operands& /*operands*/) {}

    /// Allocates no tensor. The same operands and thread count give the same bits.
    virtual void run(const Operands& operands) = 0;
};

/// The most that a processor does in a second.
struct Peaks {
    double flops = 0;  ///< in float32
    double bytes = 0;  ///< to and from main memory
};

/// One launch on a device, or one call of a library of its maker's.
struct DeviceLaunch {
    enum class Kind : uint8_t {
        Map,
        Copy,  ///< a Map that only copies, casts or fills
        Other
    };

    std::string path;  ///< what runs: "map", "cuDNN"
    Kind kind = Kind::Other;
    int64_t bytes = 0;  ///< of a Map's operands, with each element counted once
    bool uses_tensor_cores = false;

    std::string fallback;        ///< why it takes the place of a far faster one, if it does
    bool is_unexpected = false;  ///< a library refused what it should take
};

/// How a provider is asked for. Those who ask with equal options share one.
struct ProviderOptions {
    std::string name = "cpu";  ///< or "cuda", or "reference"
    int threads = 0;           ///< zero: one for each core that the process may use
    int device = 0;            ///< which GPU
    bool tf32 = false;         ///< lets a GPU round the operands of float32 matmuls to 11 bits

    /// A kind of GPU, such as "H100". The provider then touches no device: it runs nothing, and only
    /// record()s what it would launch on one of those.
    std::string card;

    auto operator<=>(const ProviderOptions&) const = default;
};

/// A kind of processor with its memory: everything below a Program that differs from one to another.
///
/// Threads may share one. Its kernels and copies take effect in the order of the calls, but on a device
/// perhaps only later: wait() or download() sees them through, and throws what they ran into.
class Provider {
public:
    virtual ~Provider() = default;

    virtual std::string_view name() const = 0;

    /// Whether the process can read its memory directly.
    virtual bool is_host() const { return false; }

    /// The least alignment of buffers and workspaces that its kernels accept.
    virtual int64_t minimum_alignment() const = 0;

    /// The size of a tensor that stays in its cache from one kernel to the next, and still keeps it busy.
    virtual int64_t piece_bytes() const { return int64_t{32} << 20; }

    /// Whether it takes an Attention on packed tokens, and a MatMul whose B is quantized.
    virtual bool packs_tokens() const { return false; }
    virtual bool dequantizes() const { return false; }

    /// Its programs spare launches and traffic rather than memory. They have FlashAttention, Maps with totals
    /// of their rows, and in mixed precision GEMMs whose factors are rounded and padded beforehand.
    virtual bool is_gpu() const { return false; }

    /// The rate of its large GEMMs on bfloat16, over that on float32, where it knows.
    virtual double bf16_speed() const { return 1; }

    /// Touches none of the provider's memory, so planning needs no device.
    virtual std::unique_ptr<PreparedKernel> prepare(const Kernel& kernel) = 0;

    /// Uninitialised. Too little memory is an Error.
    virtual std::shared_ptr<std::byte> allocate(int64_t bytes, int64_t alignment) = 0;

    /// The host's bytes may change as soon as it returns.
    virtual void upload(std::span<const std::byte> from_host, std::byte* to) = 0;
    virtual void download(const std::byte* from, std::span<std::byte> to_host) = 0;

    /// A download whose bytes are there after the next wait(), so that the next batch can go up meanwhile.
    virtual void start_download(const std::byte* from, std::span<std::byte> to_host) {
        download(from, to_host);
    }
    virtual void wait() {}

    /// Something that does what `launches` does, at less cost if it is called often. They run prepared
    /// kernels, the same ones on the same addresses each time.
    virtual std::function<void()> replayable(std::function<void()> launches) { return launches; }

    /// Device memory that it and its libraries take beside what allocate() gives.
    virtual int64_t overhead_bytes() const { return 0; }

    /// The most that allocate() could give on a device. One that is absent is an Error of the kind
    /// Unsupported.
    virtual std::optional<int64_t> free_bytes() { return std::nullopt; }

    /// Slow paths that it has had to take since it was last asked, a sentence each.
    virtual std::vector<std::string> take_warnings() { return {}; }

    /// Calls `work`, and returns what the kernels that it runs launch on a device.
    virtual std::vector<DeviceLaunch> record(const std::function<void()>& work) {
        work();
        return {};
    }

    /// Collectives on its memory among the world's ranks, all of which call this.
    virtual std::unique_ptr<Collectives> collectives(World& world) { return world.host_collectives(); }

    /// For profiles. It takes a moment and memory of its own.
    virtual std::optional<Peaks> measure_peaks() { return std::nullopt; }

    /// One try at Peaks::flops, in a millisecond or two. Zero where it has no way.
    virtual double sample_flops() { return 0; }
};

}  // namespace ortrain
