#include <fmt/format.h>
#include <nccl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "kernels/emulation/numbers.h"

// NCCL between the processes of one machine. A unique id names a folder, in which they leave each other
// files.
namespace ortrain::emulation {
namespace {

namespace fs = std::filesystem;

struct Communicator {
    fs::path folder;
    int ranks = 0;
    int rank = 0;
    int device = current_device();
    cudaStream_t stream = nullptr;
    int64_t sequence = 0;  ///< of the exchanges. The first collective's is 2
    ncclResult_t async_error = ncclSuccess;
    bool is_aborted = false;

    /// Every rank's bytes, or none if the communicator is aborted first. All must be making the same call.
    std::vector<std::string> all_gather(const std::string& call, std::string_view mine) {
        if (++sequence == setting("NCCL_CUT", -1) + 1) lose_network();
        if (is_aborted) return {};
        send(call, mine);
        std::vector<std::string> all;
        for (int other = 0; other < ranks; ++other) {
            const fs::path path = letter(other, rank);
            while (!is_aborted && !fs::exists(path)) idle();
            if (is_aborted) return {};
            const std::string text = take(path);
            const std::string theirs = text.substr(0, text.find('\n'));
            if (theirs != call)
                throw Refusal{fmt::format("rank {} is at {}, and rank {} at {}", rank, call, other, theirs)};
            all.push_back(text.substr(call.size() + 1));
        }
        return all;
    }

    /// As on a GPU, only an abort ends the collective, whether or not some rank has seen an error.
    void lose_network() {
        if (rank == setting("NCCL_ERROR_RANK", -1)) async_error = ncclRemoteError;
        while (!is_aborted) idle();
    }

    void send(const std::string& call, std::string_view bytes) const {
        const fs::path draft = folder / fmt::format("draft-{}", rank);
        std::ofstream(draft) << call << '\n' << bytes;
        for (int other = 0; other < ranks; ++other) fs::create_hard_link(draft, letter(rank, other));
        fs::remove(draft);
    }

    fs::path letter(int from, int to) const {
        return folder / fmt::format("{}-from-{}-to-{}", sequence, from, to);
    }

    static std::string take(const fs::path& path) {
        std::string text = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
        fs::remove(path);
        return text;
    }
};

/// A call on a communicator, at which no other thread may be. A query goes through while a stream is stuck.
template <class Body>
ncclResult_t call_on(ncclComm_t handle, const char* name, bool is_query, const Body& body) {
    static std::mutex mutex;
    static std::multiset<ncclComm_t> in_use;
    std::unique_lock lock(mutex);
    const bool is_alone = !in_use.contains(handle);
    const auto use = in_use.insert(handle);
    lock.unlock();

    const auto checked = [&] {
        require(is_alone, "two threads use the communicator at once");
        return body(share<Communicator>(handle));
    };
    const ncclResult_t status =
        call(name, ncclInvalidUsage, checked, is_query ? query_lock() : std::unique_lock(gpu_mutex()));
    lock.lock();
    in_use.erase(use);
    return status;
}

/// Tests make several hosts of one machine, by namespaces.
std::string gpu_name() {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    return fmt::format("{} of {}", current_device(), host.data());
}

DType dtype_for(ncclDataType_t type) {
    require(type == ncclBfloat16 || type == ncclFloat32 || type == ncclFloat64, "the type is not modelled");
    return type == ncclBfloat16 ? DType::BF16 : type == ncclFloat32 ? DType::F32 : DType::F64;
}

enum class Kind : uint8_t { AllReduce, ReduceScatter, AllGather };

/// As in a ring, each partial sum is rounded to the type in which it travels on.
void write_sums(const std::vector<std::string>& all, DType dtype, int64_t first, const Range& to) {
    for (int64_t at = 0; at < to.bytes; at += size_of(dtype)) {
        std::byte* const sum = static_cast<std::byte*>(const_cast<void*>(to.first)) + at;
        store_number(dtype, sum, 0);
        for (const std::string& bytes : all) {
            const double term = load_number(dtype, reinterpret_cast<const std::byte*>(&bytes[first + at]));
            store_number(dtype, sum, load_number(dtype, sum) + term);
        }
    }
}

/// `count` is that of one rank's share, but for an AllReduce.
ncclResult_t collective(const char* name, Kind kind, const void* from, void* to, size_t count,
                        ncclDataType_t type, ncclRedOp_t operation, ncclComm_t handle, cudaStream_t stream) {
    return call_on(handle, name, false, [&](const std::shared_ptr<Communicator>& communicator) {
        if (communicator->async_error != ncclSuccess) return communicator->async_error;
        require_no_capture();  // which NCCL allows only where every rank captures the same call
        require(communicator->device == current_device(), "the communicator is another device's");
        require(communicator->stream == nullptr || communicator->stream == stream,
                "calls on two streams have no order");
        communicator->stream = stream;
        require(operation == ncclSum, "only sums are modelled");
        const DType dtype = dtype_for(type);
        const int64_t part = static_cast<int64_t>(count) * size_of(dtype);
        const Range source{from, part * (kind == Kind::ReduceScatter ? communicator->ranks : 1)};
        const Range target{to, part * (kind == Kind::AllGather ? communicator->ranks : 1)};
        const int64_t own = kind == Kind::AllReduce ? 0 : part * communicator->rank;
        const int64_t distance = reinterpret_cast<int64_t>(to) - reinterpret_cast<int64_t>(from);
        require(!source.overlaps(target) || distance == (kind == Kind::AllGather ? -own : own),
                "the buffers overlap, and are not in place");

        enqueue(stream, {source, target}, [=, call = fmt::format("{} of {} {}", name, count, dtype)] {
            const auto all = communicator->all_gather(
                call, {static_cast<const char*>(from), static_cast<size_t>(source.bytes)});
            if (kind != Kind::AllGather) return write_sums(all, dtype, own, target);
            for (size_t rank = 0; rank < all.size(); ++rank)
                std::memcpy(static_cast<char*>(to) + rank * part, all[rank].data(), part);
        });
        return ncclSuccess;
    });
}

void close(ncclComm_t handle) {
    std::error_code in_use;
    fs::remove(get<Communicator>(handle).folder, in_use);
    destroy<Communicator>(handle);
}

}  // namespace
}  // namespace ortrain::emulation

using namespace ortrain::emulation;

const char* ncclGetErrorString(ncclResult_t status) {
    return status == ncclRemoteError ? "the emulated network is down" : "refused by the emulation";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    return call(__func__, ncclSystemError, [&] {
        *id = {};
        (fs::temp_directory_path() / "emulated-nccl-XXXXXX")
            .string()
            .copy(id->internal, sizeof(id->internal) - 1);
        require(mkdtemp(id->internal) != nullptr, "cannot make a temporary folder with a short name");
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
    return call(__func__, ncclInvalidUsage, [&] {
        require_no_capture();
        require(rank >= 0 && rank < ranks, "the rank is out of range");
        require(fs::is_directory(id.internal), "the id is not one that ncclGetUniqueId gave");
        Communicator communicator{id.internal, ranks, rank};
        const auto devices = communicator.all_gather(fmt::format("the start of {} ranks", ranks), gpu_name());
        require(std::set(devices.begin(), devices.end()).size() == devices.size(),
                "two ranks have the same GPU");
        create<Communicator>(handle) = communicator;
    });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
    return call_on(handle, __func__, true, [&](const std::shared_ptr<Communicator>& communicator) {
        require(error != nullptr, "there is nowhere to put the error");
        *error = communicator->async_error;
    });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
    return call_on(handle, __func__, false, [&](const std::shared_ptr<Communicator>& communicator) {
        require(communicator->async_error == ncclSuccess, "a communicator that has failed must be aborted");
        finish_all_streams();
        require(communicator.use_count() == 2,
                "it would wait for ever, as a graph still uses the communicator");
        close(handle);
    });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
    return call_on(handle, __func__, true, [&](const std::shared_ptr<Communicator>& communicator) {
        communicator->is_aborted = true;
        close(handle);
    });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
    return collective(__func__, Kind::AllReduce, from, to, count, type, operation, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
    return collective(__func__, Kind::ReduceScatter, from, to, count, type, operation, communicator, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
    return collective(__func__, Kind::AllGather, from, to, count, type, ncclSum, communicator, stream);
}
