#include "report/arena_usage.h"

#include <algorithm>
#include <map>

namespace ortrain {
namespace {

bool is_live_at_peak(const Block& block, const Plan& plan) {
    return block.start <= plan.peak_step && plan.peak_step < block.end;
}

}  // namespace

std::vector<KindUsage> usage_by_kind(const Plan& plan) {
    std::map<BufferKind, KindUsage> by_kind;
    for (const Block& block : plan.blocks) {
        KindUsage& usage = by_kind.try_emplace(block.kind, block.kind).first->second;
        const int64_t bytes = align_up(block.size, plan.alignment);
        ++usage.buffers;
        usage.bytes += bytes;
        if (is_live_at_peak(block, plan)) usage.peak_bytes += bytes;
    }
    std::vector<KindUsage> usages;
    for (const auto& [kind, usage] : by_kind) usages.push_back(usage);
    return usages;
}

std::vector<Block> live_at_peak(const Plan& plan) {
    std::vector<Block> live = plan.blocks;
    std::erase_if(live, [&](const Block& block) { return !is_live_at_peak(block, plan); });
    std::ranges::stable_sort(live, std::greater{}, &Block::size);
    return live;
}

}  // namespace ortrain
