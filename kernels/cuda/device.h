#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/device/bad_index.h"
#include "kernels/cuda/transfers.h"
#include "program/provider.h"

namespace ortrain::cuda {

/// A kernel of ortrain's own. It is compiled and loaded when the first of those that wait for that is run.
struct Function {
    std::string name;
    cudaKernel_t kernel = nullptr;
};

/// Why a slower way takes the place of the usual one.
struct Fallback {
    std::string reason;
    bool is_unexpected = false;
};

/// One GPU with all that its provider and kernels share. It is opened by the first enter().
class Device {
public:
    using Lock = std::unique_lock<std::recursive_mutex>;

    explicit Device(ProviderOptions options) : options_(std::move(options)) {}

    const ProviderOptions& options() const { return options_; }

    /// Whether it only stands for ProviderOptions::card, and launches nothing.
    bool is_dry() const { return !options_.card.empty(); }

    // ---- These need no GPU ----

    /// Without a source, one of device/fixed.cu.
    std::shared_ptr<const Function> function(const std::string& name, const std::string& source = "");

    /// What a kernel that finds an index out of range leaves in BadIndex::origin.
    uint64_t origin_tag(const std::string& origin);

    void warn(std::string sentence);
    std::vector<std::string> take_warnings();

    /// Each launch is announced here first. False if it is not to be made.
    [[nodiscard]] bool announce(const DeviceLaunch& launch);
    std::vector<DeviceLaunch> record(const std::function<void()>& work);

    /// Warns, and does the work, whose launches are recorded with that reason.
    void fall_back(const Fallback& fallback, const std::function<void()>& work);

    /// Makes the GPU the calling thread's, and keeps other threads out. One that is absent is an Error.
    [[nodiscard]] Lock enter();

    /// Frees what cudaMalloc gave, once the work that uses it is done.
    void release(std::span<std::byte> memory) noexcept;

    // ---- These are for the thread that has entered ----

    cudaStream_t stream() const { return opened_->stream; }
    Transfers& transfers() { return opened_->transfers; }
    BadIndex* bad_index() const { return static_cast<BadIndex*>(opened_->bad_index.get()); }

    /// 90 stands for sm_90.
    int architecture() const;

    cudaKernel_t kernel_of(const Function& function);

    /// A library's handle, or whatever else is made from the Device once and on first use.
    template <class Shared>
    Shared& shared() {
        std::shared_ptr<void>& held = (opened_ ? opened_->shared : shared_when_dry_)[typeid(Shared).name()];
        if (!held) held = std::make_shared<Shared>(*this);
        return *static_cast<Shared*>(held.get());
    }

    /// Sees all work through, and throws what it ran into.
    void wait();

private:
    using Library = Owned<cudaLibrary_t, cudaLibraryUnload>;

    /// The driver loads lazily, so the code stays for as long as its library.
    struct Loaded {
        std::string code;
        Library library;
    };

    /// The transfers go first, and wait for the stream as they do.
    struct Opened {
        explicit Opened(int architecture);

        Compiler compiler;
        Stream stream = make_stream();
        Library fixed;
        std::deque<Loaded> loaded;
        std::map<std::string_view, std::shared_ptr<void>> shared;
        PinnedMemory bad_index;
        Transfers transfers{stream};
    };

    void load_waiting_functions();

    ProviderOptions options_;
    std::recursive_mutex mutex_;
    std::map<std::pair<std::string, std::string>, std::shared_ptr<Function>>
        functions_;  ///< by source and name
    std::set<std::string> origins_;
    std::set<std::string> warnings_;
    std::optional<std::vector<DeviceLaunch>> recorded_;
    std::map<std::string_view, std::shared_ptr<void>> shared_when_dry_;
    std::optional<Opened> opened_;
};

}  // namespace ortrain::cuda
