#include "kernels/cpu/compiled_map.h"

#include <bit>
#include <map>
#include <mutex>

namespace ortrain::cpu {
namespace {

/// All that compiling looks at. Tests hold the loops to one instruction set after another.
Extents signature_of(const Kernel& kernel) {
    const auto& map = std::get<kernel::Map>(kernel.kind);
    Extents words;
    const auto add = [&](auto... values) { (words.push_back(static_cast<int64_t>(values)), ...); };
    add(reinterpret_cast<intptr_t>(&VectorLoops::best()), map.expression.size(), kernel.inputs.size(),
        kernel.outputs.size());
    for (const auto& [kind, dtype, op, combine, operands, literal] : map.expression)
        add(kind, dtype, op, combine, operands[0], operands[1], operands[2], std::bit_cast<int64_t>(literal));
    for (const auto& [instruction, combine] : map.results) add(instruction, combine);
    for (const auto* views : {&kernel.inputs, &kernel.outputs}) {
        for (const View& view : *views) {
            add(view.dtype);
            for (int axis = 0; axis < view.rank(); ++axis) add(view.shape[axis], view.strides[axis]);
        }
    }
    return words;
}

}  // namespace

std::shared_ptr<const CompiledMap> compiled_map(const Kernel& kernel) {
    static std::mutex mutex;
    static std::map<Extents, std::weak_ptr<const CompiledMap>> known;
    static size_t sweep_at = 0;
    const std::scoped_lock lock(mutex);
    if (known.size() >= sweep_at) {
        std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
        sweep_at = 2 * known.size() + 64;
    }
    std::weak_ptr<const CompiledMap>& entry = known[signature_of(kernel)];
    if (auto compiled = entry.lock()) return compiled;
    Tiling tiling = choose_tiling(kernel);
    MapCode code = compile_map(kernel, tiling);
    auto compiled = std::make_shared<const CompiledMap>(std::move(tiling), std::move(code));
    entry = compiled;
    return compiled;
}

}  // namespace ortrain::cpu
