#include "program/cost.h"

#include "program/program.h"

namespace ortrain {
namespace {

double elements(const View& view) { return static_cast<double>(view.size()); }

double multiply_adds(const kernel::Conv& conv, const Kernel& kernel) {
    using enum kernel::Conv::Pass;
    const View& weights = conv.pass == WeightGradient ? kernel.outputs[0] : kernel.inputs[1];
    const View& y =
        conv.pass == Forward ? kernel.outputs[0] : kernel.inputs[conv.pass == InputGradient ? 0 : 1];
    return elements(y) * elements(weights) / weights.shape[0];
}

/// Of the plain formulas: neither what a mask saves nor what a provider computes again.
double multiply_adds(const kernel::Attention& attention, const Kernel& kernel) {
    const double forward =
        elements(kernel.inputs[3]) * (kernel.inputs[0].shape.back() + kernel.inputs[2].shape.back());
    return attention.pass == kernel::Attention::Pass::Forward ? forward : 2 * forward;
}

double multiply_adds(const kernel::FlashAttention& attention, const Kernel& kernel) {
    const View& q = kernel.inputs[0];
    const View& v = kernel.inputs[2];
    const double forward = elements(q) / q.shape[3] * v.shape[2] * (q.shape[3] + v.shape[3]);
    return attention.pass == kernel::Attention::Pass::Forward ? forward : 2 * forward;
}

double multiply_adds(const kernel::MatMul&, const Kernel& kernel) {
    return elements(kernel.outputs[0]) * kernel.inputs[0].shape.back();
}

double multiply_adds(const kernel::Loop& loop, const Kernel&) {
    double flops = 0;
    for (const Kernel& inner : loop.body->kernels) flops += cost_of(inner).flops;
    return flops / 2 * loop.trips;
}

double multiply_adds(const auto&, const Kernel&) { return 0; }

}  // namespace

Cost cost_of(const Kernel& kernel) {
    Cost cost{2 * std::visit([&](const auto& kind) { return multiply_adds(kind, kernel); }, kernel.kind)};
    // A Gather reads only the rows that it writes.
    const bool gathers = std::holds_alternative<kernel::Gather>(kernel.kind);
    for (const auto* views : {gathers ? &kernel.outputs : &kernel.inputs, &kernel.outputs}) {
        for (const View& view : *views)
            cost.bytes += static_cast<double>(distinct_elements(view) * size_of(view.dtype));
    }
    return cost;
}

}  // namespace ortrain
