#include "kernels/cpu/cpu.h"

#include "base/machine.h"
#include "kernels/cpu/along_axis.h"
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

    bool packs_tokens() const override { return true; }
    bool dequantizes() const override { return true; }

    double bf16_speed() const override {
        const cpu::StoredMatrix large{nullptr, DType::BF16, {1024, 1024}, {1024, 1}};
        return cpu::choose_engine(large, large).speed;
    }

    /// What is rare in training runs the reference's loops: matmuls, convolutions and pools in float64 or on
    /// integers, attention in float64, and bools that a Scatter or a Cumulate combines.
    std::unique_ptr<PreparedKernel> prepare(const Kernel& launch) override {
        auto prepared = std::visit([&](const auto& kind) { return prepare_fast(kind, launch); }, launch.kind);
        return prepared ? std::move(prepared) : reference_->prepare(launch);
    }

    std::optional<Peaks> measure_peaks() override { return cpu::measure_peaks(threads_); }
    double sample_flops() override { return cpu::sample_flops(threads_); }

    std::vector<std::string> take_warnings() override { return cpu::take_engine_warnings(); }

private:
    using Prepared = std::unique_ptr<PreparedKernel>;

    static bool fits_float32(DType dtype) { return is_float(dtype) && dtype != DType::F64; }
    static bool fits_float32(const Kernel& launch) { return fits_float32(launch.outputs[0].dtype); }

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
        if (!fits_float32(launch.inputs[0].dtype)) return nullptr;
        return cpu::prepare_widened(launch, threads_, cpu::prepare_pool, cpu::bf16_operands_of_pool(launch));
    }
    Prepared prepare_fast(const kernel::Gather&, const Kernel& launch) const {
        return cpu::prepare_gather(launch, threads_);
    }
    Prepared prepare_fast(const kernel::Scatter& scatter, const Kernel& launch) const {
        const bool combines_bools =
            scatter.combine != Combine::Replace && launch.outputs[0].dtype == DType::Bool;
        return combines_bools ? nullptr : cpu::prepare_scatter(launch, threads_);
    }
    Prepared prepare_fast(const kernel::Cumulate&, const Kernel& launch) const {
        return launch.outputs[0].dtype == DType::Bool ? nullptr : cpu::prepare_cumulate(launch, threads_);
    }
    Prepared prepare_fast(const kernel::TopK&, const Kernel& launch) const {
        return cpu::prepare_top_k(launch, threads_);
    }

    int threads_;
    std::unique_ptr<Provider> reference_ = make_reference_provider();
};

}  // namespace

std::unique_ptr<Provider> make_cpu_provider(int threads) { return std::make_unique<CpuProvider>(threads); }

}  // namespace ortrain
