#include "train/footprint.h"

#include "base/machine.h"
#include "train/buckets.h"
#include "train/feeder.h"

namespace ortrain {
namespace {

// Measured as the resident peak of whole runs less their tensors, and rounded up.
constexpr int64_t process_bytes = 36 << 20;
constexpr int64_t bytes_per_thread = 256 << 10;
constexpr int64_t bytes_per_kernel = 4 << 10;
constexpr int64_t bytes_per_node = 1 << 10;
constexpr int64_t bytes_per_model_node = 6 << 10;
constexpr int64_t mpi_bytes = 32 << 20;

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

/// MPI sums into room of its own, and a checkpoint joins one weight's shares at a time.
int64_t exchanging_bytes(const Job& job) {
    if (job.options().parallel.ranks == 1) return 0;
    int64_t largest = 0;
    for (const Bucket& bucket : buckets_of(job)) largest = std::max(largest, bucket.bytes);
    return mpi_bytes + 2 * largest;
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

int64_t state_bytes(const Steps& steps) {
    int64_t bytes = 0;
    for (const Value value : steps.state()) bytes += bytes_of(value);
    return bytes;
}

/// Its order, and the batches that do not go straight into the arena.
int64_t dealing_bytes(const Job::Pass& pass, const Provider& provider) {
    constexpr int64_t lists_of_rows = 3;  // the pass's, and the dealer's before and after shuffling
    int64_t all = 0;
    int64_t largest = 0;
    for (const auto& [purpose, step] : pass.steps) {
        int64_t bytes = 0;
        for (const Value input : step->data) bytes += step->work == pass.work ? bytes_of(input) : 0;
        all += bytes;
        largest = std::max(largest, bytes);
    }
    const int64_t batches = pass.examples.is_synthetic()             ? all
                            : gathers_ahead(pass.examples, provider) ? largest
                                                                     : 0;
    return lists_of_rows * std::ssize(pass.examples.rows) * size_of(DType::I64) + batches;
}

/// What reading takes beyond that is gone before the arena comes.
int64_t data_bytes(const Job& job, int64_t arena_bytes) {
    int64_t bytes = 0;
    int64_t loading = 0;
    for (const auto* pass : {&job.training(), &job.inference()}) {
        if (!*pass) continue;
        bytes += dealing_bytes(**pass, *job.steps().provider());
        const std::optional<Dataset>& data = (*pass)->examples.data;
        if (!data || (pass == &job.inference() && job.options().validation_split)) continue;
        bytes += data->resident_bytes();
        loading = std::max(loading, data->loading_bytes());
    }
    return bytes + std::max<int64_t>(loading - arena_bytes, 0);
}

}  // namespace

Footprint footprint_of(const Steps& steps, int threads) {
    const int64_t arena = steps.largest().executable->plan().arena_bytes;
    if (!steps.provider()->is_host()) return {.arena = arena, .process = steps.provider()->overhead_bytes()};

    const OnnxGraph& model = steps.task().model.graph();
    const bool trains = !steps.recipe().trained.empty();
    Footprint footprint{
        .arena = arena,
        .model = (trains ? saving_bytes(steps.task()) : 0) + unmapped_bytes(model, state_bytes(steps)),
        .process = process_bytes + bytes_per_thread * (threads > 0 ? threads : usable_cores()) +
                   bytes_per_node * steps.graph().size() + bytes_per_model_node * std::ssize(model.nodes)};
    for (const Step& step : steps.all()) {
        footprint.model += constant_bytes(*step.executable);
        footprint.process += bytes_beside_arena(*step.executable) - constant_bytes(*step.executable);
    }
    return footprint;
}

Footprint footprint_of(const Job& job) {
    Footprint footprint = footprint_of(job.steps(), job.options().provider.threads);
    if (!job.steps().provider()->is_host()) return footprint;
    footprint.data = data_bytes(job, footprint.arena);
    footprint.process += exchanging_bytes(job);
    return footprint;
}

Excess excess_in_place_of(const Step& step, const Footprint& footprint, int64_t max_memory) {
    const int64_t others = footprint.total() - footprint.arena - bytes_beside_arena(*step.executable);
    return [=](const Executable& executable) {
        return others + executable.plan().arena_bytes + bytes_beside_arena(executable) - max_memory;
    };
}

}  // namespace ortrain
