#include "program/narrow.h"

#include <algorithm>

#include "program/merge.h"
#include "program/uses.h"

namespace ortrain {
namespace {

bool takes_mixed_precision(const Kernel& kernel) {
    if (std::holds_alternative<kernel::Loop>(kernel.kind)) return false;
    return is_map(kernel) || is_gemm(kernel) || std::holds_alternative<kernel::Pool>(kernel.kind);
}

bool takes_extremum(const Kernel& kernel) {
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    return map && (map->results[0].combine == Combine::Max || map->results[0].combine == Combine::Min);
}

/// What a softmax reads may hold a mask, whose huge numbers fp16 makes infinite. A plain GEMM's result
/// cannot.
void spare_masked(const Program& program, std::vector<bool>& may) {
    std::vector<bool> is_plain(program.buffers.size());
    for (const Kernel& kernel : program.kernels) {
        const auto* matmul = std::get_if<kernel::MatMul>(&kernel.kind);
        const bool adds_data =
            matmul && matmul->adds && program.buffers[kernel.inputs[2].buffer].kind != BufferKind::Parameter;
        is_plain[kernel.outputs[0].buffer] = is_gemm(kernel) && !adds_data;
        for (const View& input : kernel.inputs) {
            if (takes_extremum(kernel) && !is_plain[input.buffer]) may[input.buffer] = false;
        }
    }
}

std::vector<bool> buffers_that_may_narrow(const Program& program) {
    const Uses uses(program);
    std::vector<bool> may = buffers_before_gemms(program);
    for (const Kernel& kernel : program.kernels) {
        for (const View& input : kernel.inputs) {
            if (!takes_mixed_precision(kernel)) may[input.buffer] = false;
        }
        for (const View& output : kernel.outputs) {
            const bool is_total = distinct_elements(output) < output.size();
            if (!takes_mixed_precision(kernel) || is_total || output.dtype != DType::F32 ||
                uses.is_port[output.buffer])
                may[output.buffer] = false;
        }
        const auto* flash = std::get_if<kernel::FlashAttention>(&kernel.kind);
        if (flash && flash->pass == kernel::Attention::Pass::Forward)
            may[kernel.outputs[1].buffer] = false;  // the log-sum-exp is a total too
    }
    spare_masked(program, may);
    return may;
}

}  // namespace

void narrow(Program& program, DType dtype) {
    if (dtype == DType::F32) return;
    std::vector<bool> weights;
    for (const Buffer& buffer : program.buffers) weights.push_back(buffer.kind == BufferKind::Parameter);
    const std::vector<bool> learned = kernels_after(program, weights);
    const std::vector<bool> may = buffers_that_may_narrow(program);

    std::vector<bool> chosen(program.buffers.size());
    const auto is_chosen_stream = [&](const View& view) {
        return chosen[view.buffer] && distinct_elements(view) == view.size();
    };
    for (size_t i = 0; i < program.kernels.size(); ++i) {
        const Kernel& kernel = program.kernels[i];
        if (!(is_gemm(kernel) && learned[i]) && std::ranges::none_of(kernel.inputs, is_chosen_stream))
            continue;
        for (const View& output : kernel.outputs) chosen[output.buffer] = may[output.buffer];
    }
    store_as(program, chosen, dtype);
}

void store_as(Program& program, const std::vector<bool>& chosen, DType dtype) {
    for (size_t buffer = 0; buffer < chosen.size(); ++buffer) {
        if (chosen[buffer]) program.buffers[buffer].bytes /= 2;
    }
    for (Kernel& kernel : program.kernels) {
        for (auto* views : {&kernel.inputs, &kernel.outputs}) {
            for (View& view : *views) view.dtype = chosen[view.buffer] ? dtype : view.dtype;
        }
    }
}

}  // namespace ortrain
