#include "program/scatter_in_place.h"

#include <algorithm>

#include "program/merge.h"
#include "program/uses.h"

namespace ortrain {
namespace {

class Renamer {
public:
    explicit Renamer(Program& program) : program_(program), uses_(program) {}

    void run() {
        for (int place = 0; place < std::ssize(program_.kernels); ++place) {
            Kernel& kernel = program_.kernels[place];
            if (copies_to_state(kernel) && try_renaming(place)) kernel.outputs.clear();
        }
        std::erase_if(program_.kernels, [](const Kernel& kernel) { return kernel.outputs.empty(); });
    }

private:
    bool copies_to_state(const Kernel& kernel) const {
        const auto* map = std::get_if<kernel::Map>(&kernel.kind);
        return map && map->expression.size() == 1 && kernel.inputs.size() == 1 &&
               kernel.outputs.size() == 1 && is_state(program_.buffers[kernel.outputs[0].buffer].kind) &&
               same_layout(kernel.inputs[0], kernel.outputs[0]);
    }

    bool is_only_for(BufferId buffer, int reader, BufferId state) const {
        return uses_.is_private(buffer) && uses_.readers[buffer] == std::vector{reader} &&
               program_.buffers[buffer].bytes == program_.buffers[state].bytes;
    }

    /// Whether the kernel may write the state where it writes `buffer`, and is the last to read the old one.
    bool may_overwrite(int place, BufferId buffer, BufferId state) const {
        const Kernel& kernel = program_.kernels[place];
        const View& written = *std::ranges::find(kernel.outputs, buffer, &View::buffer);
        const auto strays = [&](const View& input) {
            return input.buffer == state && !same_layout(input, written);
        };
        return std::ranges::count(kernel.outputs, buffer, &View::buffer) == 1 &&
               std::ranges::none_of(kernel.inputs, strays) &&
               (uses_.readers[state].empty() || uses_.readers[state].back() <= place);
    }

    bool try_renaming(int copy) {
        const BufferId state = program_.kernels[copy].outputs[0].buffer;
        const BufferId result = program_.kernels[copy].inputs[0].buffer;
        if (!is_only_for(result, copy, state)) return false;
        const int place = uses_.writers[result].front();
        Kernel& scatter = program_.kernels[place];
        if (!std::holds_alternative<kernel::Scatter>(scatter.kind) ||
            !same_layout(scatter.inputs[0], scatter.outputs[0]))
            return false;
        if (scatter.inputs[2].buffer == state || !may_overwrite(place, result, state)) return false;

        if (const BufferId base = scatter.inputs[0].buffer; base != state) {
            if (!is_only_for(base, place, state) || scatter.inputs[2].buffer == base) return false;
            Kernel& maker = program_.kernels[uses_.writers[base].front()];
            if (!is_map(maker) || !may_overwrite(uses_.writers[base].front(), base, state)) return false;
            std::ranges::find(maker.outputs, base, &View::buffer)->buffer = state;
        }
        scatter.inputs[0].buffer = scatter.outputs[0].buffer = state;
        return true;
    }

    Program& program_;
    Uses uses_;
};

}  // namespace

void scatter_in_place(Program& program) { Renamer(program).run(); }

}  // namespace ortrain
