#include "engine/footprint.h"

#include "base/machine.h"

namespace ortrain {
namespace {

// Measured as the resident peak of whole runs less their tensors, and rounded up.
constexpr int64_t process_bytes = 36 << 20;
constexpr int64_t bytes_per_thread = 256 << 10;
constexpr int64_t bytes_per_kernel = 3 << 10;
constexpr int64_t bytes_per_node = 768;
constexpr int64_t bytes_per_model_node = 4 << 10;

int64_t resident_bytes(const Tensor& tensor) { return tensor.is_mapped() ? 0 : std::ssize(tensor.bytes()); }

int64_t constant_bytes(const Executable& executable) {
    int64_t bytes = 0;
    for (const Program::Constant& constant : executable.program().constants)
        bytes += resident_bytes(constant.contents);
    return bytes;
}

/// The part of a footprint that one Executable takes beside the arena.
int64_t bytes_beside_arena(const Executable& executable) {
    if (!executable.provider()->is_host()) return 0;
    return bytes_per_kernel * std::ssize(executable.program().kernels) + constant_bytes(executable);
}

/// Trained weights go from the arena to the file as they are, unless they change type or have a transposed
/// twin.
int64_t saving_bytes(const Task& task) {
    int64_t bytes = 0;
    for (const Weight& weight : task.model.weights()) {
        const bool is_trained = task.trained.contains(weight.tie ? weight.tie->to : weight.name);
        const bool is_copied = weight.tie ? weight.tie->transposed : size_of(weight.value.dtype()) == 2;
        if (is_trained && is_copied) bytes += std::ssize(weight.value.bytes());
    }
    return bytes;
}

/// Weights in nodes or in typed fields cannot be mapped, and saving copies those in nodes. Parsing takes more
/// still, most of all for narrow types, whose fields have 32 bits; but the arena, of at least `arena_bytes`,
/// comes only after that.
int64_t unmapped_bytes(const OnnxGraph& model, int64_t arena_bytes) {
    int64_t held = 0;
    int64_t parsing = 0;
    for (const auto& [name, tensor] : model.initializers) {
        held += resident_bytes(tensor);
        parsing += resident_bytes(tensor) / size_of(tensor.dtype()) * (12 + size_of(tensor.dtype()));
    }
    return std::max(2 * held, parsing - arena_bytes);
}

int64_t count_nodes(const OnnxGraph& graph) {  // NOLINT(misc-no-recursion)
    int64_t count = std::ssize(graph.nodes);
    for (const OnnxNode& node : graph.nodes) {
        for (const OnnxGraph* subgraph : subgraphs_of(node)) count += count_nodes(*subgraph);
    }
    return count;
}

}  // namespace

Footprint footprint_of(const ProgramCache& programs, int threads) {
    const int64_t arena = programs.largest().executable->plan().arena_bytes;
    if (!programs.provider()->is_host())
        return {.arena = arena, .process = programs.provider()->overhead_bytes()};

    Footprint footprint{.arena = arena,
                        .model = programs.recipe().trained.empty() ? 0 : saving_bytes(programs.task()),
                        .process = process_bytes +
                                   bytes_per_thread * (threads > 0 ? threads : usable_cores()) +
                                   bytes_per_node * programs.graph().size() + programs.survey_bytes()};
    // A plan's steps are compiled before the arena comes, but not those that a budget or a caller asks for
    // later.
    footprint.process += programs.compiling_bytes();
    for (const Model& model : programs.task().models()) {
        footprint.model += unmapped_bytes(model.graph(), programs.state_bytes());
        footprint.process += bytes_per_model_node * count_nodes(model.graph());
    }
    // An encoder and a decoder are also kept as they were, to be parted again.
    if (!programs.task().source.decoder.empty())
        footprint.process += bytes_per_model_node / 2 * count_nodes(programs.task().model.graph());
    for (const Step& step : programs.all()) {
        footprint.model += constant_bytes(*step.executable);
        footprint.process += bytes_beside_arena(*step.executable) - constant_bytes(*step.executable);
    }
    return footprint;
}

Excess excess_in_place_of(const Step& step, const Footprint& footprint, int64_t max_memory) {
    const int64_t others = footprint.total() - footprint.arena - bytes_beside_arena(*step.executable);
    return [=](const Executable& executable) {
        return others + executable.plan().arena_bytes + bytes_beside_arena(executable) - max_memory;
    };
}

}  // namespace ortrain
