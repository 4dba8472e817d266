#include "program/fuse.h"

#include <algorithm>
#include <set>

#include "program/merge.h"
#include "program/uses.h"

namespace ortrain {
namespace {

/// Kernels by their place in the order. Merging leaves gaps.
using Slots = std::vector<std::optional<Kernel>>;

/// A value is not recomputed by more readers than this, nor by a longer expression.
constexpr size_t most_recomputing_readers = 8;
constexpr size_t most_recomputed_instructions = 32;

constexpr int most_passed_gemms = 1;

std::vector<bool> buffers_seen_outside(const Program& program) {
    std::vector<bool> seen(program.buffers.size());
    for (const Port& port : program.state) seen[port.buffer] = true;
    for (const Port& port : program.outputs) seen[port.buffer] = true;
    return seen;
}

/// A value that only Maps read is computed inside them, and never stored.
///
/// With several readers that repeats the work, so it is done only where each then streams no more than it
/// did. This is why the backward pass keeps one tensor for a GELU or a norm, and not one for each of its
/// steps.
class Inliner {
public:
    Inliner(Slots& slots, const Program& program)
        : slots_(slots),
          outside_(buffers_seen_outside(program)),
          readers_(outside_.size()),
          writers_(outside_.size()) {
        for (int place = 0; place < std::ssize(slots); ++place) {
            for (const View& input : slots[place]->inputs) readers_[input.buffer].insert(place);
            for (const View& output : slots[place]->outputs) writers_[output.buffer].insert(place);
        }
    }

    void run() {
        for (int place = 0; place < std::ssize(slots_); ++place) {
            if (is_map(*slots_[place]) && worth_inlining(*slots_[place])) try_inlining(place);
        }
    }

private:
    bool worth_inlining(const Kernel& producer) const {
        const BufferId buffer = producer.outputs[0].buffer;
        if (outside_[buffer] || writers_[buffer].size() > 1) return false;
        if (readers_[buffer].size() == 1) return true;
        std::set<BufferId> streams;
        for (const View& input : producer.inputs) {
            if (distinct_elements(input) == input.size()) streams.insert(input.buffer);
        }
        return streams.size() <= 1 && readers_[buffer].size() <= most_recomputing_readers &&
               std::get<kernel::Map>(producer.kind).expression.size() <= most_recomputed_instructions;
    }

    bool inputs_change_between(int from, int to) const {
        return std::ranges::any_of(slots_[from]->inputs, [&](const View& input) {
            const auto next = writers_[input.buffer].upper_bound(from);
            return next != writers_[input.buffer].end() && *next < to;
        });
    }

    /// Into all of its readers, or into none.
    void try_inlining(int place) {
        const Kernel& producer = *slots_[place];
        const BufferId buffer = producer.outputs[0].buffer;
        std::vector<std::pair<int, Kernel>> changed;
        for (const int reader : readers_[buffer]) {
            if (!is_map(*slots_[reader]) || inputs_change_between(place, reader)) return;
            auto merged = merge_maps(producer, *slots_[reader]);
            if (!merged) return;
            drop_outputs(*merged, [&](const View& output) { return output.buffer == buffer; });
            changed.emplace_back(reader, std::move(*merged));
        }
        for (auto& [reader, kernel] : changed) {
            for (const View& input : kernel.inputs) readers_[input.buffer].insert(reader);
            slots_[reader] = std::move(kernel);
        }
        slots_[place].reset();
    }

    Slots& slots_;
    std::vector<bool> outside_;
    std::vector<std::set<int>> readers_;
    std::vector<std::set<int>> writers_;
};

/// Maps that walk the same buffer become one with several outputs, as the three updates of
/// Adam do, or a gradient and its sums. Either the earlier sinks to the later, or the later rises to it.
class Grouper {
public:
    Grouper(Slots& slots, const Program& program)
        : slots_(slots), last_read_(program.buffers.size(), -1), last_written_(program.buffers.size(), -1) {}

    void run() {
        for (int place = 0; place < std::ssize(slots_); ++place) {
            gemms_.push_back((place > 0 ? gemms_.back() : 0) +
                             (slots_[place] && is_gemm(*slots_[place]) ? 1 : 0));
            if (!slots_[place]) continue;
            while (is_map(*slots_[place]) && sink_a_neighbour(place)) {
            }
            record(is_map(*slots_[place]) ? rise_to_a_neighbour(place) : place);
        }
    }

private:
    /// The Maps that last wrote or read one of a kernel's inputs, the nearest first.
    std::set<int, std::greater<>> neighbours_of(const Kernel& kernel) const {
        std::set<int, std::greater<>> found;
        for (const View& input : kernel.inputs) {
            for (const int place : {last_written_[input.buffer], last_read_[input.buffer]}) {
                if (place >= 0 && slots_[place] && is_map(*slots_[place])) found.insert(place);
            }
        }
        return found;
    }

    /// Whether the kernel could swap with everything that has been recorded after `place`.
    bool commutes_after(const Kernel& kernel, int place) const {
        const auto unwritten = [&](const View& view) { return last_written_[view.buffer] <= place; };
        const auto untouched = [&](const View& view) {
            return unwritten(view) && last_read_[view.buffer] <= place;
        };
        return std::ranges::all_of(kernel.inputs, unwritten) &&
               std::ranges::all_of(kernel.outputs, untouched);
    }

    /// Only neighbours in time: what a kernel reads or writes would otherwise wait in memory.
    bool merge(int earlier, int later, int into) {
        if (gemms_[later] - gemms_[earlier] > most_passed_gemms) return false;
        auto merged = merge_maps(*slots_[earlier], *slots_[later]);
        if (!merged) return false;
        slots_[earlier].reset();
        slots_[later].reset();
        slots_[into] = std::move(merged);
        return true;
    }

    bool sink_a_neighbour(int place) {
        return std::ranges::any_of(neighbours_of(*slots_[place]), [&](int neighbour) {
            return commutes_after(*slots_[neighbour], neighbour) && merge(neighbour, place, place);
        });
    }

    /// Returns where the kernel ends up.
    int rise_to_a_neighbour(int place) {
        for (const int neighbour : neighbours_of(*slots_[place])) {
            if (commutes_after(*slots_[place], neighbour) && merge(neighbour, place, neighbour))
                return neighbour;
        }
        return place;
    }

    void record(int place) {
        for (const View& view : slots_[place]->inputs)
            last_read_[view.buffer] = std::max(last_read_[view.buffer], place);
        for (const View& view : slots_[place]->outputs)
            last_written_[view.buffer] = std::max(last_written_[view.buffer], place);
    }

    Slots& slots_;
    std::vector<int> gemms_;  ///< how many GEMMs there are up to each place
    std::vector<int> last_read_;
    std::vector<int> last_written_;
};

/// Keeps the kernels, outputs and constants that something still reads.
void collect(Slots& slots, Program& program) {
    std::vector<bool> needed = buffers_seen_outside(program);
    const auto unneeded = [&](const View& output) { return !needed[output.buffer]; };
    program.kernels.clear();
    for (auto slot = slots.rbegin(); slot != slots.rend(); ++slot) {
        if (!*slot || std::ranges::all_of((*slot)->outputs, unneeded)) continue;
        Kernel& kernel = program.kernels.emplace_back(std::move(**slot));
        if (is_map(kernel)) drop_outputs(kernel, unneeded);
        for (const View& input : kernel.inputs) needed[input.buffer] = true;
        for (const View& output : kernel.outputs) needed[output.buffer] = true;
    }
    std::ranges::reverse(program.kernels);
    std::erase_if(program.constants,
                  [&](const Program::Constant& constant) { return !needed[constant.buffer]; });
}

Slots take_kernels(Program& program) {
    return {std::make_move_iterator(program.kernels.begin()), std::make_move_iterator(program.kernels.end())};
}

}  // namespace

void inline_maps(Program& program) {
    Slots slots = take_kernels(program);
    Inliner(slots, program).run();
    collect(slots, program);
}

void group_maps(Program& program) {
    Slots slots = take_kernels(program);
    Grouper(slots, program).run();
    collect(slots, program);
}

void drop_unused(Program& program) {
    Slots slots = take_kernels(program);
    collect(slots, program);
}

}  // namespace ortrain
