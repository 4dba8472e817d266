#include "program/merge.h"

#include <algorithm>
#include <set>

#include "program/map_shape.h"

namespace ortrain {
namespace {

// More streams than this defeat the prefetcher, and a longer expression's registers leave the first cache.
constexpr size_t most_inputs = 16;
constexpr size_t most_outputs = 8;
constexpr size_t most_instructions = 96;

const kernel::Map& map_of(const Kernel& kernel) { return std::get<kernel::Map>(kernel.kind); }

// ---- A common shape ----

bool cover_the_same(const View& a, const View& b) {
    return a.buffer == b.buffer && a.offset == b.offset && a.size() == b.size() && is_dense(a) && is_dense(b);
}

/// Both kernels over one shape, in which they touch each element of a shared buffer at the same index.
/// This is what lets fusion see through the reshapes and transposes between them.
std::optional<std::pair<Kernel, Kernel>> aligned(const Kernel& first, const Kernel& second) {
    const std::vector<View> operands = operands_of(first);
    for (const View& mine : operands) {
        for (const View& theirs : second.inputs) {
            if (!cover_the_same(mine, theirs)) continue;
            const std::vector<View> a = walking(operands, mine);
            const std::vector<View> b = walking(operands_of(second), theirs);
            const auto shape = common_split(a[0].shape, b[0].shape);
            if (!shape) return std::nullopt;
            return std::pair(with_operands(first, a, *shape), with_operands(second, b, *shape));
        }
    }
    return std::nullopt;
}

// ---- Hazards ----

/// Whatever one kernel writes, the other may read only at the index where it is written. Both may write parts
/// of one buffer, such as the gates of a cell, since no element is written twice.
bool touch_safely(const Kernel& writer, const Kernel& other) {
    for (size_t i = 0; i < writer.outputs.size(); ++i) {
        const View& written = writer.outputs[i];
        const bool replaces = map_of(writer).results[i].combine == Combine::Replace;
        const auto strays = [&](const View& view) {
            return view.buffer == written.buffer && !(replaces && same_layout(view, written));
        };
        if (std::ranges::any_of(other.inputs, strays)) return false;
    }
    return true;
}

bool reduces_one_way(const Kernel& kernel) {
    std::set<std::vector<bool>> ways;
    for (size_t i = 0; i < kernel.outputs.size(); ++i) {
        if (map_of(kernel).results[i].combine == Combine::Replace) continue;
        std::vector<bool> reduced;
        for (const int64_t stride : kernel.outputs[i].strides) reduced.push_back(stride == 0);
        ways.insert(std::move(reduced));
    }
    return ways.size() <= 1;
}

// ---- Writing a Map ----

template <class T, class Same>
int index_or_append(std::vector<T>& items, const T& item, Same same) {
    const auto found = std::ranges::find_if(items, [&](const T& other) { return same(item, other); });
    if (found != items.end()) return static_cast<int>(found - items.begin());
    items.push_back(item);
    return static_cast<int>(items.size()) - 1;
}

bool same_elements(const View& a, const View& b) { return a.buffer == b.buffer && same_layout(a, b); }

/// Builds a Map from the outputs of others over the same shape, with nothing unused and nothing twice.
class MapWriter {
public:
    /// A load of what an earlier call's kernel stores becomes the stored value itself.
    void append(const Kernel& source, const std::function<bool(const View&)>& skip = nullptr) {
        const size_t earlier = outputs_.size();
        std::vector<int> copies(map_of(source).expression.size(), -1);
        for (size_t i = 0; i < source.outputs.size(); ++i) {
            if (skip && skip(source.outputs[i])) continue;
            const auto [instruction, combine] = map_of(source).results[i];
            map_.results.push_back({copy(source, instruction, earlier, copies), combine});
            outputs_.push_back(source.outputs[i]);
        }
    }

    Kernel finish(std::string origin) && {
        return {std::move(map_), std::move(inputs_), std::move(outputs_), std::move(origin)};
    }

private:
    /// Every reader must see the same value, so one that is stored as fp16 or bf16 is rounded for this one
    /// too.
    int as_loaded(int stored, const View& view, DType dtype) {
        if (view.dtype == dtype) return stored;
        for (const DType step : {view.dtype, dtype})
            stored = index_or_append(map_.expression, Instruction::apply(step, ScalarOp::Cast, stored),
                                     std::equal_to{});
        return stored;
    }

    int copy(const Kernel& source, int index, size_t earlier, std::vector<int>& copies) {
        if (copies[index] >= 0) return copies[index];
        Instruction instruction = map_of(source).expression[index];
        if (instruction.kind == Instruction::Kind::Load) {
            const View& view = source.inputs[instruction.operands[0]];
            for (size_t i = 0; i < earlier; ++i) {
                if (same_elements(outputs_[i], view))
                    return copies[index] = as_loaded(map_.results[i].instruction, view, instruction.dtype);
            }
            instruction.operands[0] = index_or_append(inputs_, view, same_elements);
        }
        for (int& operand : std::span(instruction.operands).first(instruction.sources().size()))
            operand = copy(source, operand, earlier, copies);
        return copies[index] = index_or_append(map_.expression, instruction, std::equal_to{});
    }

    kernel::Map map_;
    std::vector<View> inputs_;
    std::vector<View> outputs_;
};

}  // namespace

std::optional<Kernel> merge_aligned_maps(const Kernel& first, const Kernel& second) {
    if (!touch_safely(first, second) || !touch_safely(second, first)) return std::nullopt;
    MapWriter writer;
    writer.append(first);
    writer.append(second);
    return std::move(writer).finish(second.origin);
}

std::optional<Kernel> merge_maps(const Kernel& first, const Kernel& second) {
    const auto pair = aligned(first, second);
    auto merged = pair ? merge_aligned_maps(pair->first, pair->second) : std::nullopt;
    if (!merged) return std::nullopt;
    const bool small = merged->inputs.size() <= most_inputs && merged->outputs.size() <= most_outputs &&
                       map_of(*merged).expression.size() <= most_instructions;
    if (!small || !reduces_one_way(*merged)) return std::nullopt;
    return merged;
}

void drop_outputs(Kernel& map, const std::function<bool(const View&)>& chosen) {
    MapWriter writer;
    writer.append(map, chosen);
    map = std::move(writer).finish(std::move(map.origin));
}

}  // namespace ortrain
