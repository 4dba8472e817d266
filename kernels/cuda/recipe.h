#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/device.h"

namespace ortrain::cuda {

/// Where the views of a Recipe lie, in one run.
class Addresses {
public:
    explicit Addresses(std::span<std::byte* const> buffers) : buffers_(buffers) {}

    std::byte* of(const View& view) const {
        return buffers_[view.buffer] + view.offset * size_of(view.dtype);
    }

private:
    std::span<std::byte* const> buffers_;
};

/// Puts work on the Device's stream.
using Step = std::function<void(const Addresses&)>;

/// A prepared kernel, as steps over its operands and over temporaries in its workspace. Views of either
/// number their buffers among the Recipe's own, each of which starts at a multiple of `alignment` bytes.
class Recipe final : public PreparedKernel {
public:
    static constexpr int64_t alignment = 16;

    Recipe(std::shared_ptr<Device> device, const Kernel& kernel);

    Device& device() const { return *device_; }
    const std::string& origin() const { return origin_; }
    const std::vector<View>& inputs() const { return inputs_; }
    const std::vector<View>& outputs() const { return outputs_; }

    /// Dense, and aligned to 256 bytes as the libraries like it.
    View temporary(DType dtype, const Extents& shape, const AxisOrder& order);
    View temporary(DType dtype, const Extents& shape);

    void add(Step step) { steps_.push_back(std::move(step)); }

    /// What `add_steps` adds, as one step that is not added: for a choice that only a run can make.
    Step apart(const std::function<void()>& add_steps);

    void allow_in_place(int input, int output) { needs_.in_place.push_back({input, output}); }

    KernelNeeds needs() const override { return needs_; }
    void run(const Operands& operands) override;

private:
    std::shared_ptr<Device> device_;
    std::string origin_;
    std::vector<View> inputs_;
    std::vector<View> outputs_;
    std::vector<int64_t> temporaries_;  ///< their offsets
    int64_t temporary_bytes_ = 0;
    std::vector<Step> steps_;
    KernelNeeds needs_;
    std::vector<std::byte*> buffers_;
};

// ---- Launching kernels of ortrain's own ----

/// Every parameter is a pointer or an i64.
struct Argument {
    std::string declaration;
    std::function<uint64_t(const Addresses&)> value;
};

Argument reading(std::string_view name, const View& view);
Argument writing(std::string_view name, const View& view);
Argument number(std::string_view name, int64_t value);

struct Grid {
    int64_t blocks = 1;
    int64_t threads = 256;
    int64_t layers = 1;  ///< gridDim.y
};

/// At least one thread for each.
Grid grid_for(int64_t items);

struct Launch {
    std::string name;
    std::vector<Argument> arguments;
    Grid grid;

    /// The file of device/ that its body uses. Without the two, it is a kernel of device/fixed.cu.
    std::string header;
    std::string body;

    /// What is recorded of it, under its name.
    DeviceLaunch about;
};

Step step_of(Device& device, Launch launch);

/// For a kernel that is seldom needed, and so not compiled with the others.
Step lazy_step_of(Device& device, Launch launch);

// ---- Writing their bodies ----

/// As device/types.cuh has it.
std::string_view type_name(DType dtype);

constexpr bool is_fp16_or_bf16(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr DType wide(DType dtype) { return is_fp16_or_bf16(dtype) ? DType::F32 : dtype; }

/// The elements before the one that the variable `flat` counts in row-major order, among those of `shape`.
std::string offset_code(std::string_view flat, std::span<const int64_t> shape,
                        std::span<const int64_t> strides);

/// 32 bits where they reach all elements of the views, and that many, since a GPU computes no more at once.
std::string_view index_type(const std::vector<View>& views, int64_t count);

/// Whether an axis can be taken `width` elements at a time, in aligned accesses.
bool is_packed(const View& view, int axis, int64_t width);

/// The most elements of an axis, up to 16 bytes of the narrowest view, by which all of them are packed.
int64_t common_width(const std::vector<View>& views, int axis);

}  // namespace ortrain::cuda
