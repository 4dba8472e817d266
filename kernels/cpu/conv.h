#pragma once

#include "kernels/cpu/engine.h"
#include "kernels/cpu/threads.h"

/// What the ways to convolve have in common. conv.cpp chooses among them.
namespace ortrain::cpu {

/// A Conv kernel's operands by their part in the convolution, whichever of them the pass writes.
struct Convolution : kernel::Conv {
    explicit Convolution(const Kernel& kernel);

    View x;
    View weights;
    View y;

    int64_t images() const { return x.shape[0]; }
    int64_t taps() const { return element_count(window.size); }

    /// In the operations that Team counts.
    double work() const;
};

/// The images have a row for each pixel of the batch, and the weights one for each output channel.
struct ConvOperands {
    StoredMatrix x;
    Matrix weights;
    StoredMatrix y;
};

/// Shares a convolution among threads. Its items write different parts of the result. If they are too few,
/// each is cut along its units, which are pixels, tiles or images. The shares of a weight gradient then go to
/// copies of it, which are added up in order.
class ConvKernel : public PreparedKernel {
public:
    KernelNeeds needs() const final;
    void run(const Operands& operands) final;

protected:
    using Pass = kernel::Conv::Pass;

    explicit ConvKernel(Convolution conv) : conv_(std::move(conv)) {}

    /// For the constructor of each kind to call.
    void divide(int threads, int64_t items, int64_t units, int64_t scratch_floats);

    const Convolution& conv() const { return conv_; }

private:
    virtual void compute(const ConvOperands& operands, int64_t item, Range units, float* scratch) const = 0;

    int64_t copies() const { return conv_.pass == Pass::WeightGradient ? shares_ - 1 : 0; }

    Convolution conv_;
    Team team_;
    int64_t units_ = 1;
    int64_t shares_ = 1;
    int64_t scratch_floats_ = 0;
};

/// Which images a method takes in bfloat16. It writes one only where it makes each element in one go.
struct Bf16Images {
    bool x = false;
    bool y = false;
};

/// Any convolution, as GEMMs of its weights with its patches.
std::unique_ptr<PreparedKernel> prepare_patch_conv(const Convolution& conv, const Engine& engine,
                                                   int threads);
Bf16Images bf16_images_of_patch_conv(const Convolution& conv, const Engine& engine);

/// A 3 x 3 window with no strides or groups, and one dilation for both axes. It multiplies in
/// float32, since its transforms would magnify the rounding of 16-bit operands.
std::unique_ptr<PreparedKernel> prepare_winograd_conv(const Convolution& conv, int threads);
Bf16Images bf16_images_of_winograd_conv(const Convolution& conv);

/// Groups with as many outputs as inputs, a power of two that a vector holds: usually one. Both images have
/// one type, which for larger groups is float32.
std::unique_ptr<PreparedKernel> prepare_depthwise_conv(const Convolution& conv, int threads);

}  // namespace ortrain::cpu
