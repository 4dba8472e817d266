#include "kernels/cpu/cpu.h"

#include "base/machine.h"
#include "kernels/cpu/engine.h"
#include "kernels/cpu/kernels.h"
#include "kernels/reference/host.h"
#include "kernels/reference/reference.h"

namespace ortrain {
namespace {

class CpuProvider final : public HostProvider {
public:
    explicit CpuProvider(int threads) : threads_(threads > 0 ? threads : usable_cores()) {}

    std::string_view name() const override { return "cpu"; }

    int64_t piece_bytes() const override { return threads_ * (int64_t{1536} << 10); }

    /// What is rare in training runs the reference's loops: all but Map and Gather in float64 or on integers,
    /// a Scatter that neither replaces nor sums float32, Cumulate and TopK.
    std::unique_ptr<PreparedKernel> prepare(const Kernel& launch) override {
        auto prepared = std::visit([&](const auto& kind) { return prepare_fast(kind, launch); }, launch.kind);
        return prepared ? std::move(prepared) : reference_->prepare(launch);
    }

    std::optional<Peaks> measure_peaks() override { return cpu::measure_peaks(threads_); }

    std::vector<std::string> take_warnings() override { return cpu::take_engine_warnings(); }

private:
    using Prepared = std::unique_ptr<PreparedKernel>;

    static bool fits_float32(const Kernel& launch) {
        const DType dtype = launch.outputs[0].dtype;
        return is_float(dtype) && dtype != DType::F64;
    }

    Prepared prepare_fast(const auto& /*kind*/, const Kernel& /*launch*/) const { return nullptr; }
    Prepared prepare_fast(const kernel::Map&, const Kernel& launch) const {
        return cpu::prepare_map(launch, threads_);
    }
    Prepared prepare_fast(const kernel::Random&, const Kernel& launch) const {
        return cpu::prepare_random(launch, threads_);
    }

    Prepared prepare_fast(const kernel::MatMul&, const Kernel& launch) const {
        return fits_float32(launch) ? cpu::prepare_matmul(launch, threads_) : nullptr;
    }
    Prepared prepare_fast(const kernel::Conv&, const Kernel& launch) const {
        return fits_float32(launch) ? cpu::prepare_conv(launch, threads_) : nullptr;
    }
    Prepared prepare_fast(const kernel::Attention&, const Kernel& launch) const {
        return fits_float32(launch) ? cpu::prepare_attention(launch, threads_) : nullptr;
    }
    Prepared prepare_fast(const kernel::Pool&, const Kernel& launch) const {
        if (!fits_float32(launch)) return nullptr;
        return cpu::prepare_widened(launch, threads_, cpu::prepare_pool, cpu::bf16_operands_of_pool(launch));
    }
    Prepared prepare_fast(const kernel::Gather&, const Kernel& launch) const {
        return cpu::prepare_gather(launch, threads_);
    }
    Prepared prepare_fast(const kernel::Scatter& scatter, const Kernel& launch) const {
        const bool sums = scatter.combine == Combine::Sum && launch.outputs[0].dtype == DType::F32;
        return sums || scatter.combine == Combine::Replace ? cpu::prepare_scatter(launch, threads_) : nullptr;
    }

    int threads_;
    std::unique_ptr<Provider> reference_ = make_reference_provider();
};

}  // namespace

std::unique_ptr<Provider> make_cpu_provider(int threads) { return std::make_unique<CpuProvider>(threads); }

}  // namespace ortrain
