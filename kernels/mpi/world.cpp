#include "base/plugin.h"
#include "kernels/mpi/collectives.h"
#include "kernels/mpi/heartbeat.h"
#include "kernels/mpi/startup.h"

namespace ortrain::mpi {
namespace {

class MpiWorld final : public MonitoredWorld {
public:
    MpiWorld(MpiAbi usual, const ReportFault& report) : mpi_(usual), heartbeat_(mpi_, ranks_, report) {}

    Ranks ranks() const override { return ranks_; }
    RankMonitor& monitor() override { return heartbeat_; }

    std::vector<std::string> all_gather(const std::string& mine) override {
        return collectives_.all_gather(mine);
    }

    void sum(std::span<double> numbers) override {
        std::byte* const array = std::as_writable_bytes(numbers).data();
        collectives_.start(CollectiveKind::AllReduce, DType::F64, array, array, std::ssize(numbers));
        collectives_.finish();
    }

    void merge(std::span<std::byte> bytes) override { collectives_.bitwise_or(bytes); }

    std::unique_ptr<Collectives> host_collectives() override {
        return std::make_unique<HostCollectives>(mpi_, heartbeat_, ranks_);
    }

    void abort(int exit_code) override { heartbeat_.abort(exit_code); }

private:
    Library mpi_;
    Ranks ranks_ = start_up(mpi_);
    Heartbeat heartbeat_;
    HostCollectives collectives_{mpi_, heartbeat_, ranks_};
};

std::unique_ptr<MonitoredWorld> join(MpiAbi usual, const ReportFault& report) {
    return std::make_unique<MpiWorld>(usual, report);
}

static_assert(std::is_same_v<decltype(join), JoinMpi>);

}  // namespace

ORTRAIN_PLUGIN_ENTRY(join);

}  // namespace ortrain::mpi
