#include "kernels/nccl/nccl_plugin.h"

#include <algorithm>
#include <exception>

#include "base/plugin.h"
#include "kernels/nccl/watcher.h"

namespace ortrain::cuda {
namespace {

using cuda::check;

void check(ncclResult_t status, std::string_view call) {
    if (status == ncclSuccess) return;
    throw over_limit("the NCCL call {} failed: {}; NCCL_DEBUG=WARN makes it say why", call,
                     ncclGetErrorString(status));
}

/// After an error, there may be collectives that the other ranks will never join.
void close_communicator(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(communicator, &state);
    const bool is_sound = state == ncclSuccess && std::uncaught_exceptions() == 0;
    is_sound ? ncclCommDestroy(communicator) : ncclCommAbort(communicator);
}

ncclDataType_t nccl_type(DType dtype) {
    switch (dtype) {
        case DType::BF16: return ncclBfloat16;
        case DType::F32: return ncclFloat32;
        case DType::F64: return ncclFloat64;
        default: bug("collectives take only bfloat16, float32 and float64");
    }
}

/// Rank 0 draws it.
ncclUniqueId common_id(World& world) {
    ncclUniqueId id{};
    if (world.ranks().rank == 0) CHECKED(ncclGetUniqueId, &id);
    std::ranges::copy(world.all_gather({id.internal, sizeof(id.internal)})[0], id.internal);
    return id;
}

/// Collectives run on a stream of their own, which forks from the kernels' and joins it again.
class NcclCollectives final : public Collectives {
public:
    NcclCollectives(MonitoredWorld& world, std::shared_ptr<CUstream_st> kernels)
        : ranks_(world.ranks()), monitor_(world.monitor()), kernels_(std::move(kernels)) {
        CHECKED(cudaGetDevice, &device_);
        // Or its kernels would queue behind the very ones that they are to overlap.
        int least = 0;
        int greatest = 0;
        CHECKED(cudaDeviceGetStreamPriorityRange, &least, &greatest);
        CHECKED(cudaStreamCreateWithPriority, stream_.slot(), cudaStreamNonBlocking, greatest);

        const RankMonitor::Wait wait(monitor_);
        CHECKED(ncclCommInitRank, communicator_.slot(), ranks_.count, common_id(world), ranks_.rank);
        watcher_.emplace(communicator_, monitor_);
    }

    ~NcclCollectives() override {
        watcher_.reset();
        const RankMonitor::Wait wait(monitor_);
        communicator_ = {};
    }

    void start(CollectiveKind kind, DType dtype, const std::byte* from, std::byte* to,
               int64_t count) override {
        CHECKED(cudaSetDevice, device_);
        follow(stream_, kernels_.get(), started_);
        watcher_->in_turn([&] { enqueue(kind, nccl_type(dtype), from, to, count); });
        CHECKED(cudaEventRecord, finished_, stream_);
    }

    void finish() override { watcher_->await(kernels_.get(), finished_); }

private:
    void enqueue(CollectiveKind kind, ncclDataType_t type, const std::byte* from, std::byte* to,
                 int64_t count) {
        const int64_t share = count / ranks_.count;
        switch (kind) {
            case CollectiveKind::AllReduce:
                return CHECKED(ncclAllReduce, from, to, count, type, ncclSum, communicator_, stream_);
            case CollectiveKind::ReduceScatter:
                return CHECKED(ncclReduceScatter, from, to, share, type, ncclSum, communicator_, stream_);
            case CollectiveKind::AllGather:
                return CHECKED(ncclAllGather, from, to, share, type, communicator_, stream_);
        }
    }

    Ranks ranks_;
    RankMonitor& monitor_;
    std::shared_ptr<CUstream_st> kernels_;
    int device_ = 0;
    Stream stream_;
    Event started_ = make_event();
    Event finished_ = make_event();

    Owned<ncclComm_t, close_communicator> communicator_;
    std::optional<Watcher> watcher_;
};

std::unique_ptr<Collectives> make_collectives(World& world, std::shared_ptr<CUstream_st> kernels) {
    return std::make_unique<NcclCollectives>(dynamic_cast<MonitoredWorld&>(world), std::move(kernels));
}

static_assert(std::is_same_v<decltype(make_collectives), MakeNcclCollectives>);

}  // namespace

ORTRAIN_PLUGIN_ENTRY(make_collectives);

}  // namespace ortrain::cuda
