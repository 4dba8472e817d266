#include "kernels/cuda/recipe.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace ortrain::cuda {
namespace {

constexpr int64_t temporary_alignment = 256;

Argument pointer(std::string declaration, const View& view) {
    return {std::move(declaration),
            [view](const Addresses& at) { return reinterpret_cast<uint64_t>(at.of(view)); }};
}

std::string source_of(const Launch& launch) {
    if (launch.body.empty()) return "";
    std::vector<std::string_view> parameters;
    for (const Argument& argument : launch.arguments) parameters.push_back(argument.declaration);
    return fmt::format(
        "#include <{}>\n\nextern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\n{}\n}}\n",
        launch.header, launch.grid.threads, launch.name, fmt::join(parameters, ", "), launch.body);
}

}  // namespace

Recipe::Recipe(std::shared_ptr<Device> device, const Kernel& kernel)
    : device_(std::move(device)), origin_(kernel.origin), inputs_(kernel.inputs), outputs_(kernel.outputs) {
    BufferId next = 0;
    for (View& view : inputs_) view.buffer = next++;
    for (View& view : outputs_) view.buffer = next++;
}

View Recipe::temporary(DType dtype, const Extents& shape, const AxisOrder& order) {
    const auto buffer = static_cast<BufferId>(inputs_.size() + outputs_.size() + temporaries_.size());
    temporaries_.push_back(align_up(temporary_bytes_, temporary_alignment));
    temporary_bytes_ =
        checked_add(temporaries_.back(), checked_multiply(element_count(shape), size_of(dtype)));
    needs_.workspace_bytes = temporary_bytes_ + temporary_alignment - alignment;
    return dense_view(buffer, dtype, shape, order);
}

View Recipe::temporary(DType dtype, const Extents& shape) {
    return temporary(dtype, shape, row_major_order(static_cast<int>(shape.size())));
}

Step Recipe::apart(const std::function<void()>& add_steps) {
    std::vector<Step> others = std::exchange(steps_, {});
    add_steps();
    return [steps = std::exchange(steps_, std::move(others))](const Addresses& at) {
        for (const Step& step : steps) step(at);
    };
}

void Recipe::run(const Operands& operands) {
    const Device::Lock lock = device_->enter();
    buffers_.clear();
    const auto add_operand = [&](const std::byte* first, const View& view) {
        buffers_.push_back(const_cast<std::byte*>(first) - view.offset * size_of(view.dtype));
        ensure(reinterpret_cast<uint64_t>(buffers_.back()) % alignment == 0, "a buffer is not aligned");
    };
    for (size_t i = 0; i < inputs_.size(); ++i) add_operand(operands.inputs[i], inputs_[i]);
    for (size_t i = 0; i < outputs_.size(); ++i) add_operand(operands.outputs[i], outputs_[i]);
    const uint64_t padding = -reinterpret_cast<uint64_t>(operands.workspace) % temporary_alignment;
    for (const int64_t offset : temporaries_) buffers_.push_back(operands.workspace + padding + offset);
    try {
        for (const Step& step : steps_) step(Addresses(buffers_));
    } catch (const Error& error) {
        throw error.within(origin_);
    }
}

Argument reading(std::string_view name, const View& view) {
    return pointer(fmt::format("const {}* {}", type_name(view.dtype), name), view);
}

Argument writing(std::string_view name, const View& view) {
    return pointer(fmt::format("{}* {}", type_name(view.dtype), name), view);
}

Argument number(std::string_view name, int64_t value) {
    return {fmt::format("i64 {}", name), [value](const Addresses&) { return static_cast<uint64_t>(value); }};
}

Grid grid_for(int64_t items) {
    const int64_t threads = std::min<int64_t>(align_up(items, 32), 256);
    return {divide_up(items, threads), threads};
}

Step step_of(Device& device, Launch launch) {
    const Grid grid = launch.grid;
    if (grid.blocks > std::numeric_limits<int32_t>::max() ||
        grid.layers > std::numeric_limits<uint16_t>::max())
        throw over_limit("a tensor is too large for one CUDA launch; try a smaller batch size");
    const auto function = device.function(launch.name, source_of(launch));
    if (launch.about.path.empty()) launch.about.path = launch.name;
    return [&device, function, grid, about = std::move(launch.about),
            arguments = std::move(launch.arguments)](const Addresses& at) {
        if (!device.announce(about)) return;
        std::vector<uint64_t> words;
        for (const Argument& argument : arguments) words.push_back(argument.value(at));
        std::vector<void*> pointers;
        for (uint64_t& word : words) pointers.push_back(&word);
        CHECKED(cudaLaunchKernel, device.kernel_of(*function), dim3(grid.blocks, grid.layers),
                dim3(grid.threads), pointers.data(), 0, device.stream());
    };
}

Step lazy_step_of(Device& device, Launch launch) {
    return [&device, launch = std::move(launch), step = std::make_shared<Step>()](const Addresses& at) {
        if (!*step) *step = step_of(device, launch);
        (*step)(at);
    };
}

std::string_view type_name(DType dtype) {
    static constexpr std::array names{"float", "double", "Half", "BFloat", "i8",  "i16", "i32",
                                      "i64",   "u8",     "u16",  "u32",    "u64", "bool"};
    static_assert(names.size() == static_cast<size_t>(DType::Bool) + 1);
    return names.at(static_cast<size_t>(dtype));
}

std::string offset_code(std::string_view flat, std::span<const int64_t> shape,
                        std::span<const int64_t> strides) {
    std::vector<std::string> terms;
    const Extents units = row_major_strides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1 || strides[axis] == 0) continue;
        std::string& term = terms.emplace_back(flat);
        if (units[axis] > 1) term += fmt::format(" / {}", units[axis]);
        if (axis > 0) term += fmt::format(" % {}", shape[axis]);
        if (strides[axis] != 1) term += fmt::format(" * {}", strides[axis]);
    }
    return terms.empty() ? "0" : fmt::format("({})", fmt::join(terms, " + "));
}

std::string_view index_type(const std::vector<View>& views, int64_t count) {
    int64_t reach = std::max(views[0].size(), count);
    for (const View& view : views) {
        int64_t span = 0;
        for (int axis = 0; axis < view.rank(); ++axis)
            span += view.shape[axis] * std::abs(view.strides[axis]);
        reach = std::max(reach, span);
    }
    return reach < int64_t{1} << 30 ? "i32" : "i64";
}

bool is_packed(const View& view, int axis, int64_t width) {
    if (width == 1) return true;
    const int64_t unit = std::min(width, Recipe::alignment / size_of(view.dtype));
    for (int other = 0; other < view.rank(); ++other) {
        if (other != axis && view.shape[other] > 1 && view.strides[other] % unit != 0) return false;
    }
    return view.strides[axis] == 1 && view.shape[axis] % width == 0 && view.offset % unit == 0;
}

int64_t common_width(const std::vector<View>& views, int axis) {
    int64_t width = 1;
    for (const View& view : views) width = std::max(width, std::min<int64_t>(16 / size_of(view.dtype), 8));
    while (!std::ranges::all_of(views, [&](const View& view) { return is_packed(view, axis, width); }))
        width /= 2;
    return width;
}

}  // namespace ortrain::cuda
