#include "inputs/prefetcher.h"

#include "base/parallel.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

constexpr int64_t slot_alignment = 256;

/// Less is not worth a thread.
constexpr int64_t bytes_per_task = 1 << 20;

void gather_in_parallel(const Field& field, const Part& part, const Rows& peers, std::span<std::byte> batch,
                        int threads) {
    const int64_t tasks = field.example_axis() == 0
                              ? std::clamp<int64_t>(std::ssize(batch) / bytes_per_task, 1, part.examples)
                              : 1;
    const int64_t example_bytes = std::ssize(batch) / part.examples;
    in_parallel(tasks, threads, [&](int64_t task) {
        const int64_t first = task * part.examples / tasks;
        const int64_t count = (task + 1) * part.examples / tasks - first;
        field.gather({std::span(part.rows).subspan(first, count), part.lengths, part.augmentation, peers},
                     batch.subspan(first * example_bytes, count * example_bytes));
    });
}

}  // namespace

Prefetcher::Prefetcher(const Pass& pass, DeviceProvider& provider, uint64_t seed)
    : pass_(pass),
      provider_(provider),
      threads_(provider.host_threads()),
      seed_(seed),
      byte_fields_(byte_fields_of(pass)) {}

Prefetcher::ByteFields Prefetcher::byte_fields_of(const Pass& pass) {
    ByteFields found;
    for (const Field& field : pass.examples.fields) {
        if (auto narrow = ByteField::of(field)) found.emplace(field.name(), std::move(*narrow));
    }
    return found;
}

int64_t Prefetcher::Layout::extend(int64_t more) {
    return std::exchange(bytes, align_up(checked_add(bytes, more), slot_alignment));
}

Prefetcher::Layout Prefetcher::lay_out(const Pass& pass, const ByteFields& byte_fields, const Part& part) {
    Layout layout;
    for (const Field& field : pass.examples.fields) {
        Slot& slot = layout.slots[field.name()];
        if (const auto narrow = byte_fields.find(field.name()); narrow != byte_fields.end()) {
            const auto& [values, run] = narrow->second.levels;
            slot.table = {layout.extend(std::ssize(values.bytes())), values.dtype(), values.shape().front(),
                          run};
        }
        slot.bytes = checked_multiply(element_count(field.batch_shape(part.examples, part.lengths)),
                                      slot.table ? 1 : size_of(field.dtype()));
        slot.offset = layout.extend(slot.bytes);
    }
    return layout;
}

Prefetcher::Layout Prefetcher::lay_out(const Step& step) {
    Layout layout;
    for (const Value input : step.data)
        layout.slots[label_of(input)] = {layout.extend(bytes_of(input)), bytes_of(input)};
    return layout;
}

int64_t Prefetcher::bytes_for(const Pass& pass) {
    int64_t bytes = 0;
    if (pass.examples.is_synthetic()) {
        for (const Step* step : pass.steps) bytes = checked_add(bytes, lay_out(*step).bytes);
        return bytes;
    }
    const ByteFields byte_fields = byte_fields_of(pass);
    for (const DividedBatch& batch : pass.sampler().shapes()) {
        for (const Part& part : batch.parts) bytes = std::max(bytes, lay_out(pass, byte_fields, part).bytes);
    }
    return bytes;
}

void Prefetcher::expect(const Part& part) {
    if (pass_.examples.is_synthetic()) return;
    if (sending_.valid()) sending_.wait();
    if (!staged_.buffer) staged_.buffer = provider_.make_staging_buffer(bytes_for(pass_));
    staged_.layout = lay_out(pass_, byte_fields_, part);
    expected_ = part;
    sending_ = std::async(std::launch::async, [this] {
        staged_.buffer->fill(staged_.layout.bytes,
                             [&](std::span<std::byte> pinned) { gather(expected_, pinned); });
    });
}

void Prefetcher::gather(const Part& part, std::span<std::byte> pinned) const {
    for (const Field& field : pass_.examples.fields) {
        const Slot& slot = staged_.layout.slots.at(field.name());
        const ByteField* narrow = slot.table ? &byte_fields_.at(field.name()) : nullptr;
        if (slot.table) std::ranges::copy(narrow->levels.values.bytes(), &pinned[slot.table->offset]);
        gather_in_parallel(narrow ? narrow->bytes : field, part, pass_.examples.rows,
                           pinned.subspan(slot.offset, slot.bytes), threads_);
    }
}

const Prefetcher::Staged& Prefetcher::gathered(const Part& part) {
    if (!sending_.valid() || expected_ != part) expect(part);
    sending_.get();
    return staged_;
}

const Prefetcher::Staged& Prefetcher::synthetic(const Part& part, const Step& step) {
    if (const auto known = synthetic_.find(part.first); known != synthetic_.end()) return known->second;
    const Layout layout = lay_out(step);
    std::unique_ptr<StagingBuffer> buffer = provider_.make_staging_buffer(layout.bytes);
    buffer->fill(layout.bytes, [&](std::span<std::byte> pinned) {
        for (const Value input : step.data) {
            const int64_t skipped = product(input.shape()).constant() * part.first / part.examples;
            const Tensor tensor = synthetic_tensor(input, pass_.examples.ranges, seed_, skipped);
            std::ranges::copy(tensor.bytes(), pinned.begin() + layout.slots.at(label_of(input)).offset);
        }
    });
    return synthetic_[part.first] = {std::move(buffer), layout};
}

void Prefetcher::write(const Part& part, const Step& step, Executor& executor) {
    if (step.data.empty()) return;
    const auto& [buffer, layout] = pass_.examples.is_synthetic() ? synthetic(part, step) : gathered(part);
    for (const Value input : step.data) {
        const auto& [offset, bytes, table] = layout.slots.at(label_of(input));
        std::byte* to = executor.input_address(label_of(input));
        if (to == nullptr || bytes == 0) continue;
        table ? buffer->copy_through(*table, offset, bytes, to) : buffer->copy(offset, bytes, to);
    }
}

}  // namespace ortrain
