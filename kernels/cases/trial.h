#pragma once

#include <functional>

#include "kernels/cases/cases.h"
#include "program/provider.h"

/// Holding a provider to the reference.
namespace ortrain::cases {

using Bytes = std::vector<std::byte>;

/// The buffer of one view, with guard bytes on both sides.
struct Memory {
    explicit Memory(const View& view);

    DType dtype;
    Bytes bytes;
    int64_t start;                  ///< of the element [0, ..., 0]
    std::vector<int64_t> elements;  ///< where each distinct one lies, in row-major order
};

/// A case with the contents of its operands.
class Trial {
public:
    explicit Trial(Case test);

    /// In the place of the reference's results for the case itself.
    void expect(Provider& judge, const Case& asked);

    /// The outputs' buffers. A write to an input, or beyond the workspace, is an Error.
    std::vector<Bytes> run(Provider& provider, PreparedKernel& prepared,
                           const std::vector<KernelNeeds::InPlace>& in_place = {}) const;

    /// Empty if the kernel agrees with the reference, and gives the same bits again, in place too.
    std::string fault_of(Provider& provider, PreparedKernel& prepared);

    /// Those of fault_of's first run.
    const std::vector<DeviceLaunch>& launches() const { return launches_; }

    const Memory& output(size_t i) const { return memory_[case_.kernel.inputs.size() + i]; }

private:
    std::string difference_in(size_t i, const Bytes& actual, bool is_host) const;

    Case case_;
    std::vector<Memory> memory_;  ///< the inputs, and then the outputs
    std::vector<Memory> expected_;
    std::vector<DeviceLaunch> launches_;
};

}  // namespace ortrain::cases
