#include "engine/buckets.h"

namespace ortrain {

std::vector<Bucket> buckets_of(const ProgramCache& programs) {
    const auto updates = [](const Step& step) {
        return step.work == Work::Train || step.work == Work::Update;
    };
    const auto step = std::ranges::find_if(programs.all(), updates);
    if (step == programs.all().end()) return {};
    const Plan& layout = step->executable->plan();
    std::vector<Bucket> buckets;
    for (int place = 0; place < std::ssize(layout.order); ++place) {
        const Kernel& kernel = step->executable->program().kernels[layout.order[place]];
        const auto* collective = std::get_if<kernel::Collective>(&kernel.kind);
        if (!collective) continue;
        if (collective->stage == kernel::Collective::Stage::Finish) {
            buckets.back().end = place + 1;
            continue;
        }
        const std::vector<View>& whole =
            collective->kind == CollectiveKind::AllGather ? kernel.outputs : kernel.inputs;
        Bucket& bucket = buckets.emplace_back(collective->kind, std::ssize(whole) - 1, 0, place);
        for (const View& view : std::span(whole).first(bucket.tensors))
            bucket.bytes = align_up(bucket.bytes, layout.alignment) + view.size() * size_of(view.dtype);
    }
    return buckets;
}

int64_t bytes_sent(std::span<const Bucket> buckets, int ranks) {
    int64_t bytes = 0;
    for (const Bucket& bucket : buckets)
        bytes += bucket.bytes * (bucket.kind == CollectiveKind::AllReduce ? 2 : 1);
    return bytes / ranks * (ranks - 1);
}

}  // namespace ortrain
