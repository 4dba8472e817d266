#include <cmath>

#include "api/boundary.h"
#include "api/model.h"
#include "api/options.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/init_from.h"
#include "commands/open_task.h"
#include "inputs/given_batches.h"
#include "model/provenance.h"
#include "onnx/onnx_graph.h"
#include "train/model_writer.h"
#include "train/weights.h"

namespace ortrain::api {

struct Trainer::Contents {
    Log log;
    ortrain::Trainer trainer;
    GivenBatches batches{trainer.task(), trainer.programs().all().front().data};
    double learning_rate = 0;
    int64_t batches_seen = 0;  ///< in training. With the seed, it decides the random numbers
    std::vector<Weight> weights;
    std::vector<Parameter> parameters;
    size_t flat_size = 0;

    [[gnu::visibility("hidden")]] void list_weights();

    /// What a caller's buffer of `size` floats holds, each as a tensor over its part.
    [[gnu::visibility("hidden")]] Arrays parts_of(const float* buffer, size_t size,
                                                  std::string_view name) const;
};

namespace {

/// It owns nothing, and is used only during the call that was given the memory.
Tensor view_of(DType dtype, Extents shape, const void* elements) {
    return {dtype,
            std::move(shape),
            {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(elements))}};
}

DType dtype_of(Type type) {
    try {
        return from_onnx_type(static_cast<int32_t>(type));
    } catch (const ortrain::Error&) {
        throw bad_input("there is no type {}; use one of those in the header", static_cast<int32_t>(type));
    }
}

Tensor tensor_of(const Array& array) {
    const DType dtype = dtype_of(array.type);
    const Extents shape(array.shape.begin(), array.shape.end());
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
        throw bad_input("its shape is {}; give each extent as it is", format_extents(shape));
    const int64_t bytes = checked_multiply(element_count(shape), size_of(dtype));
    if (std::ssize(array.bytes) != bytes) {
        throw bad_input("it has {} bytes, but {}{} takes {}; correct its size, shape or type",
                        array.bytes.size(), dtype, format_extents(shape), bytes);
    }
    if (reinterpret_cast<uintptr_t>(array.bytes.data()) % size_of(dtype) != 0)
        throw bad_input("it is not aligned for {}; copy it to memory that is", dtype);
    if (dtype == DType::Bool &&
        std::ranges::any_of(array.bytes, [](std::byte b) { return b > std::byte{1}; }))
        throw bad_input("it is bool, but holds other bytes than 0 and 1; use only those");
    return view_of(dtype, shape, array.bytes.data());
}

Arrays arrays_of(const Batch& batch) {
    Arrays arrays;
    for (const Array& array : batch) {
        try {
            if (!arrays.emplace(array.name, tensor_of(array)).second)
                throw bad_input("it comes twice; give it once");
        } catch (const ortrain::Error& error) {
            throw error.within(fmt::format("the batch: array '{}'", array.name));
        }
    }
    return arrays;
}

void copy_floats(const Tensor& from, const Tensor& to) {
    const Tensor floats = from.cast(DType::F32);
    std::ranges::copy(floats.bytes(), to.bytes().begin());
}

}  // namespace

void Trainer::Contents::list_weights() {
    for (const auto& [weight, use] : held_weights(trainer.programs())) {
        const std::vector<int64_t> shape(weight->value.shape().begin(), weight->value.shape().end());
        const auto size = static_cast<size_t>(weight->value.size());
        weights.push_back({weight->name, shape, size,
                           use == WeightUse::Trained  ? Role::Trained
                           : use == WeightUse::Frozen ? Role::Frozen
                                                      : Role::Statistic});
        if (use != WeightUse::Trained) continue;
        parameters.push_back({weight->name, shape, flat_size, size});
        flat_size += size;
    }
}

Arrays Trainer::Contents::parts_of(const float* buffer, size_t size, std::string_view name) const {
    const auto check_size = [&](size_t wanted, std::string_view what) {
        if (size != wanted)
            throw bad_input("the buffer has {} floats, but {} has {}; give as many", size, what, wanted);
    };
    Arrays parts;
    if (name.empty()) {
        check_size(flat_size, "the flat one");
        for (const Parameter& each : parameters)
            parts[each.name] =
                view_of(DType::F32, {each.shape.begin(), each.shape.end()}, buffer + each.offset);
    } else {
        const Extents shape = shape_of_weight(trainer.programs(), std::string(name));
        check_size(element_count(shape), fmt::format("'{}'", name));
        parts[std::string(name)] = view_of(DType::F32, shape, buffer);
    }
    return parts;
}

Trainer::Trainer(const Model& model, const Options& options) {
    guarded([&] {
        const auto taken = parse<TrainerOptions>(options, "a trainer");
        const Log log = public_log();
        contents_ = std::make_unique<Contents>(
            log, ortrain::Trainer(open_task(model.contents(), taken.settings, log), taken.plan, log));
        contents_->learning_rate = taken.loop.recipe.rate.value_or(Schedule().peak);
        if (!taken.loop.init_from.empty())
            initialize_from(taken.loop.init_from, contents_->trainer.state(), log);
        contents_->list_weights();
    });
}

Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

Trainer::Contents& Trainer::contents() const {
    if (!contents_) throw Error(Fault::BadInput, "the trainer is null, since it was moved from");
    return *contents_;
}

double Trainer::train(const Batch& batch) {
    return guarded([&] {
        Contents& own = contents();
        const Arrays arrays = arrays_of(batch);
        const Feed feed = own.batches.feed(arrays, own.log);
        const double loss =
            own.trainer.train({feed.spec.examples, {feed}}, own.batches_seen + 1, {own.learning_rate}).loss;
        ++own.batches_seen;
        return loss;
    });
}

double Trainer::accumulate(const Batch& batch, double scale) {
    return guarded([&] {
        Contents& own = contents();
        const Arrays arrays = arrays_of(batch);
        const double loss =
            own.trainer.accumulate(own.batches.feed(arrays, own.log), own.batches_seen + 1, scale);
        ++own.batches_seen;
        return loss;
    });
}

void Trainer::step() {
    guarded([&] { contents().trainer.update({learning_rate()}); });
}

void Trainer::zero_gradients() {
    guarded([&] { contents().trainer.zero_gradients(); });
}

Scores Trainer::evaluate(const Batch& batch) {
    const std::map<std::string, double> all = scores(batch);
    const auto score = [&](const char* name) {
        return all.contains(name) ? std::optional(all.at(name)) : std::nullopt;
    };
    return {all.at("loss"), score("accuracy"), score("macro-f1"), score("perplexity")};
}

std::map<std::string, double> Trainer::scores(const Batch& batch) {
    return guarded([&] {
        const Arrays arrays = arrays_of(batch);
        const Evaluation evaluation =
            contents().trainer.evaluate(contents().batches.feed(arrays, contents().log));
        std::map<std::string, double> all{{"loss", evaluation.loss}};
        for (const auto& [kind, value] : evaluation.scores) all.emplace(kind->name, value);
        return all;
    });
}

std::vector<Answer> Trainer::predict(const Batch& batch) {
    return guarded([&] {
        const Arrays arrays = arrays_of(batch);
        std::vector<Answer> answers;
        for (const auto& [name, tensor] :
             contents().trainer.predict(contents().batches.feed(arrays, contents().log, false))) {
            Answer& answer =
                answers.emplace_back(name, std::vector(tensor.shape().begin(), tensor.shape().end()),
                                     std::vector<float>(tensor.size()));
            copy_floats(tensor, view_of(DType::F32, tensor.shape(), answer.elements.data()));
        }
        return answers;
    });
}

double Trainer::learning_rate() const { return contents().learning_rate; }

void Trainer::set_learning_rate(double rate) {
    guarded([&] {
        if (!std::isfinite(rate) || rate < 0)
            throw bad_input("the rate is {}; make it a number from 0 up", rate);
        contents().learning_rate = rate;
    });
}

int64_t Trainer::steps() const { return contents().trainer.state().progress().updates; }
const std::vector<Parameter>& Trainer::parameters() const { return contents().parameters; }
const std::vector<Weight>& Trainer::weights() const { return contents().weights; }
size_t Trainer::flat_size() const { return contents().flat_size; }

void Trainer::read_parameters(std::span<float> to, std::string_view name) const {
    guarded([&] {
        for (const auto& [each, part] : contents().parts_of(to.data(), to.size(), name))
            copy_floats(contents().trainer.state().state(each), part);
    });
}

void Trainer::write_parameters(std::span<const float> from, std::string_view name) {
    guarded([&] {
        set_weights(contents().trainer.state(), contents().parts_of(from.data(), from.size(), name));
    });
}

void Trainer::read_gradients(std::span<float> to, std::string_view name) const {
    guarded([&] {
        for (const auto& [each, part] : contents().parts_of(to.data(), to.size(), name))
            copy_floats(contents().trainer.gradient(each), part);
    });
}

void Trainer::write_gradients(std::span<const float> from, std::string_view name) {
    guarded([&] { contents().trainer.set_gradients(contents().parts_of(from.data(), from.size(), name)); });
}

void Trainer::save_checkpoint(const std::filesystem::path& path) const {
    guarded([&] {
        TrainState& state = contents().trainer.state();
        finite_weights(state, steps());
        write_checkpoint(path, state, {.step = contents().batches_seen});
    });
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
    guarded([&] {
        ortrain::Trainer& trainer = contents().trainer;
        const Checkpoint checkpoint = Checkpoint::open(is_directory(path) ? checkpoint_in(path) : path);
        checkpoint.check_is_whole_in(trainer.programs());
        checkpoint.restore(trainer.state());
        trainer.zero_gradients();
        contents().batches_seen = checkpoint.manifest.step;
    });
}

void Trainer::export_model(const std::filesystem::path& path) const {
    guarded([&] {
        const ortrain::Trainer& trainer = contents().trainer;
        if (path.empty()) throw bad_input("the path is empty; name a file");
        const std::map<std::string, Tensor> weights = finite_weights(trainer.state(), steps());
        const ModelOutput output(*trainer.task(), path);
        output.prepare();
        output.write(trainer.programs(), weights, stored_preprocessing(*trainer.task()));
    });
}

}  // namespace ortrain::api
