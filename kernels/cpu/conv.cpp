#include "kernels/cpu/conv.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/tile.h"
#include "kernels/cpu/winograd.h"

namespace ortrain::cpu {
namespace {

using Pass = kernel::Conv::Pass;

/// Puts a pass's two inputs and its output in the order x, weights, y.
template <class T>
std::array<T, 3> by_role(Pass pass, const T& first, const T& second, const T& output) {
    if (pass == Pass::Forward) return {first, second, output};
    if (pass == Pass::InputGradient) return {output, second, first};
    return {first, output, second};
}

bool all_are(const Extents& values, int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
}

bool is_pointwise(const Convolution& conv) {
    const Window& window = conv.window;
    return conv.groups == 1 && conv.taps() == 1 && all_are(window.strides, 1) &&
           all_are(window.pads_before, 0) && all_are(window.pads_after, 0);
}

/// The images are matrices as they lie.
Kernel as_matmul(const Convolution& conv) {
    const auto matrix = [](const View& view, bool transposed) {
        const View rows =
            dense_view(view.buffer, view.dtype, {view.size() / view.shape[1], view.shape[1]}, {0, 1});
        return transposed ? permuted(rows, std::array{1, 0}) : rows;
    };
    const View y = matrix(conv.y, false);
    const View x = matrix(conv.x, conv.pass == Pass::WeightGradient);
    const View weights = matrix(conv.weights, conv.pass != Pass::InputGradient);
    if (conv.pass == Pass::Forward) return {kernel::MatMul{}, {x, weights}, {y}};
    if (conv.pass == Pass::InputGradient) return {kernel::MatMul{}, {y, weights}, {x}};
    return {kernel::MatMul{}, {x, y}, {weights}};
}

/// Groups as small as ResNeXt's or RegNet's would leave most of a GEMM's tile empty.
bool suits_depthwise(const Convolution& conv) {
    const int64_t members = conv.weights.shape[1];
    return conv.x.shape[1] == conv.y.shape[1] && VectorLoops::best().vector_floats() % members == 0 &&
           (members == 1 || conv.groups > 1);
}

int64_t winograd_tiles(const Convolution& conv) {
    const Extents& y = conv.y.shape;
    const int64_t dilation = conv.window.dilations[0];
    return y[0] * winograd::tiles_along(y[2], dilation) * winograd::tiles_along(y[3], dilation);
}

/// Winograd's method pays with enough inputs to outweigh transforming the images, and enough pixels to
/// outweigh transforming the weights and to fill the tiles.
bool suits_winograd(const Convolution& conv) {
    constexpr int64_t fewest_pixels_in_a_tile = 6;
    const Window& window = conv.window;
    const int64_t pixels = conv.y.size() / conv.y.shape[1];
    return conv.groups == 1 && window.size == Extents{3, 3} && all_are(window.strides, 1) &&
           all_are(window.dilations, window.dilations[0]) && conv.x.shape[1] >= 16 && pixels >= 256 &&
           pixels >= fewest_pixels_in_a_tile * winograd_tiles(conv);
}

/// Estimates, for each pair of channels, in the time of a float32 multiply-add.
bool beats_winograd(const Engine& engine, const Convolution& conv) {
    constexpr double tile_cost = 36 * 1.25;  // the GEMMs and the transforms of the images
    constexpr double filter_cost = 500;
    const double pixel_cost = 9 * (1 / engine.speed + 0.15);  // the GEMMs and the packing
    const Extents& y = conv.y.shape;
    return engine.speed > 1 &&
           pixel_cost * y[0] * y[2] * y[3] < tile_cost * winograd_tiles(conv) + filter_cost;
}

/// The engine for a pass's GEMM, by its two inputs' types, and the extents that one group has.
const Engine& engine_for(const Kernel& kernel, const Convolution& conv) {
    const int64_t pixels = conv.y.size() / conv.y.shape[1];
    const int64_t depth = conv.weights.shape[1] * conv.taps();
    return choose_engine(
        {nullptr, kernel.inputs[0].dtype, {pixels, depth}, {depth, 1}},
        {nullptr, kernel.inputs[1].dtype, {depth, 1}, {conv.y.shape[1] / conv.groups, depth}});
}

/// Puts a pass's images in the order of its kernel's operands.
Bf16Operands by_place(Pass pass, Bf16Images images) {
    if (pass == Pass::Forward) return {images.x, false, images.y};
    if (pass == Pass::InputGradient) return {images.y, false, images.x};
    return {images.x, images.y, false};
}

}  // namespace

Convolution::Convolution(const Kernel& kernel) : kernel::Conv(std::get<kernel::Conv>(kernel.kind)) {
    const std::array views = by_role(pass, kernel.inputs[0], kernel.inputs[1], kernel.outputs[0]);
    x = views[0];
    weights = views[1];
    y = views[2];
}

double Convolution::work() const { return y.size() * (multiply_add_work * weights.shape[1] + 1) * taps(); }

void ConvKernel::divide(int threads, int64_t items, int64_t units, int64_t scratch_floats) {
    units_ = units;
    // Each share prepares the weights again, or has a copy of their gradient.
    constexpr int64_t fewest_pixels = 3000;
    const int64_t shares = Team::shares_of_each(threads, items, conv_.work());
    const int64_t most_pieces =
        std::max<int64_t>(conv_.y.size() / conv_.y.shape[1] / shares / fewest_pixels, 1);
    shares_ = std::min(
        shares * std::min(Team::pieces_for(threads, items * shares, conv_.work()), most_pieces), units);
    team_ = Team(threads, items * shares_, conv_.work());
    scratch_floats_ = align_up(scratch_floats, line_floats);
}

KernelNeeds ConvKernel::needs() const {
    return {float_bytes * (team_.parts() * scratch_floats_ + copies() * conv_.weights.size())};
}

void ConvKernel::run(const Operands& operands) {
    const auto [x, weight_bytes, y] =
        by_role<const std::byte*>(conv_.pass, operands.inputs[0], operands.inputs[1], operands.outputs[0]);
    const auto image = [](const std::byte* data, const View& view) {
        const int64_t channels = view.shape[1];
        return StoredMatrix{
            const_cast<std::byte*>(data), view.dtype, {view.size() / channels, channels}, {channels, 1}};
    };
    float* const weights = as_floats(weight_bytes);
    const int64_t weight_count = conv_.weights.size();
    const ConvOperands whole{
        image(x, conv_.x), {weights, conv_.y.shape[1], weight_count / conv_.y.shape[1]}, image(y, conv_.y)};
    float* const scratch = as_floats(operands.workspace);
    const auto copy = [&](int64_t i) { return scratch + team_.parts() * scratch_floats_ + i * weight_count; };

    team_.run_balanced([&](int part, Range shares) {
        for (int64_t i = shares.begin; i < shares.end; ++i) {
            const int64_t share = i % shares_;
            ConvOperands own = whole;
            if (copies() > 0 && share > 0) own.weights.data = copy(share - 1);
            compute(own, i / shares_, Range{0, units_}.share(share, shares_),
                    scratch + part * scratch_floats_);
        }
    });
    for (int64_t i = 0; i < copies(); ++i) add_floats(copy(i), weight_count, weights);
}

std::unique_ptr<PreparedKernel> prepare_conv(const Kernel& kernel, int threads) {
    const Convolution conv(kernel);
    if (is_pointwise(conv)) return prepare_matmul(as_matmul(conv), threads);

    const auto prepare = [&](Bf16Images images, const auto& method) {
        const auto prepare_piece = [&](const Kernel& piece, int) { return method(Convolution(piece)); };
        return prepare_widened(kernel, threads, prepare_piece, by_place(conv.pass, images));
    };
    if (suits_depthwise(conv)) {
        const bool both = conv.x.dtype == conv.y.dtype && conv.weights.shape[1] == 1;
        return prepare({both, both},
                       [&](const Convolution& piece) { return prepare_depthwise_conv(piece, threads); });
    }
    const Engine& engine = engine_for(kernel, conv);
    if (suits_winograd(conv) && !beats_winograd(engine, conv)) {
        return prepare(bf16_images_of_winograd_conv(conv),
                       [&](const Convolution& piece) { return prepare_winograd_conv(piece, threads); });
    }
    return prepare(bf16_images_of_patch_conv(conv, engine),
                   [&](const Convolution& piece) { return prepare_patch_conv(piece, engine, threads); });
}

}  // namespace ortrain::cpu
