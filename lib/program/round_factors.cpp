#include "program/round_factors.h"

#include <algorithm>
#include <map>

#include "program/merge.h"
#include "program/narrow.h"
#include "program/uses.h"

namespace ortrain {
namespace {

bool is_factor_to_round(const Kernel& kernel, size_t input, DType dtype) {
    const bool is_conv = std::holds_alternative<kernel::Conv>(kernel.kind);
    if (input > 1 || !(is_conv || std::holds_alternative<kernel::MatMul>(kernel.kind))) return false;
    const View& factor = kernel.inputs[input];
    // Weights that the provider has to lay out again are rounded on that way.
    if (is_conv && !is_dense(factor, channels_last_order(factor.rank()))) return false;
    return factor.dtype == DType::F32 &&
           (kernel.inputs[1 - input].dtype == dtype || kernel.outputs[0].dtype == dtype);
}

/// By buffer: whether Maps make it, and only as a factor to round.
std::vector<bool> mere_factors(const Program& program, DType dtype) {
    std::vector<bool> is_mere(program.buffers.size());
    const Uses uses(program);
    for (size_t buffer = 0; buffer < is_mere.size(); ++buffer) {
        is_mere[buffer] =
            !uses.is_port[buffer] && !uses.writers[buffer].empty() && !uses.readers[buffer].empty();
    }
    for (const Kernel& kernel : program.kernels) {
        for (size_t i = 0; i < kernel.inputs.size(); ++i) {
            if (!is_factor_to_round(kernel, i, dtype)) is_mere[kernel.inputs[i].buffer] = false;
        }
        for (const View& output : kernel.outputs) {
            if (!is_map(kernel) || distinct_elements(output) < output.size()) is_mere[output.buffer] = false;
        }
    }
    return is_mere;
}

/// Of a whole buffer, so that every view of it suits the copy too.
Kernel rounded_copy(Program& program, BufferId buffer, DType dtype) {
    const int64_t size = program.buffers[buffer].bytes / size_of(DType::F32);
    const std::string name = program.buffers[buffer].name;
    const auto copy = static_cast<BufferId>(program.buffers.size());
    program.buffers.push_back({name, BufferKind::Activation, size * size_of(dtype)});
    return {kernel::Map{{Instruction::load(DType::F32, 0)}, {{0}}},
            {dense_view(buffer, DType::F32, {size}, {0})},
            {dense_view(copy, dtype, {size}, {0})},
            name};
}

/// Before the first GEMM that needs each.
void add_rounded_copies(Program& program, const std::vector<bool>& is_mere, DType dtype) {
    std::map<BufferId, BufferId> copies;
    std::vector<Kernel> kernels;
    for (Kernel& kernel : program.kernels) {
        for (size_t i = 0; i < kernel.inputs.size(); ++i) {
            View& factor = kernel.inputs[i];
            if (is_mere[factor.buffer] || !is_factor_to_round(kernel, i, dtype)) continue;
            if (!copies.contains(factor.buffer)) {
                kernels.push_back(rounded_copy(program, factor.buffer, dtype));
                copies[factor.buffer] = kernels.back().outputs[0].buffer;
            }
            factor.buffer = copies[factor.buffer];
            factor.dtype = dtype;
        }
        for (const View& output : kernel.outputs) copies.erase(output.buffer);
        kernels.push_back(std::move(kernel));
    }
    program.kernels = std::move(kernels);
}

}  // namespace

void round_factors(Program& program, DType dtype) {
    if (dtype == DType::F32) return;
    std::vector<bool> is_mere = mere_factors(program, dtype);
    add_rounded_copies(program, is_mere, dtype);
    is_mere.resize(program.buffers.size());
    store_as(program, is_mere, dtype);
}

}  // namespace ortrain
