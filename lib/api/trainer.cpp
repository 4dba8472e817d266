#include <cmath>

#include "api/boundary.h"
#include "api/model.h"
#include "api/options.h"
#include "onnx/onnx_graph.h"
#include "train/embedded.h"
#include "train/provenance.h"

namespace ortrain::api {

struct Trainer::Contents {
    EmbeddedTraining training;
    double learning_rate = 0;
    std::vector<Parameter> parameters;
    size_t flat_size = 0;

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
        const Extents shape = training.shape_of(std::string(name));
        check_size(element_count(shape), fmt::format("'{}'", name));
        parts[std::string(name)] = view_of(DType::F32, shape, buffer);
    }
    return parts;
}

Trainer::Trainer(const Model& model, const Options& options) {
    guarded([&] {
        const TrainerOptions taken = trainer_options(options);
        const Log log = public_log();
        contents_ = std::make_unique<Contents>(
            EmbeddedTraining(load_trained(model.contents(), taken.settings, log), taken.job, log),
            taken.learning_rate);
        if (!taken.init_from.empty()) contents_->training.initialize_from(taken.init_from);
        for (const Weight* weight : contents_->training.trained_weights()) {
            const Extents& shape = weight->value.shape();
            const auto size = static_cast<size_t>(weight->value.size());
            contents_->parameters.push_back(
                {weight->name, {shape.begin(), shape.end()}, contents_->flat_size, size});
            contents_->flat_size += size;
        }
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
    return guarded([&] { return contents().training.train(arrays_of(batch), learning_rate()); });
}

double Trainer::accumulate(const Batch& batch, double scale) {
    return guarded([&] { return contents().training.accumulate(arrays_of(batch), scale); });
}

void Trainer::step() {
    guarded([&] { contents().training.update(learning_rate()); });
}

void Trainer::zero_gradients() {
    guarded([&] { contents().training.zero_gradients(); });
}

Scores Trainer::evaluate(const Batch& batch) {
    return guarded([&] {
        const Evaluation evaluation = contents().training.evaluate(arrays_of(batch));
        return Scores{evaluation.loss, evaluation.accuracy, evaluation.macro_f1, evaluation.perplexity};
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

int64_t Trainer::steps() const { return contents().training.updates(); }
const std::vector<Parameter>& Trainer::parameters() const { return contents().parameters; }
size_t Trainer::flat_size() const { return contents().flat_size; }

void Trainer::read_parameters(std::span<float> to, std::string_view name) const {
    guarded([&] {
        for (const auto& [each, part] : contents().parts_of(to.data(), to.size(), name))
            copy_floats(contents().training.weight(each), part);
    });
}

void Trainer::write_parameters(std::span<const float> from, std::string_view name) {
    guarded([&] { contents().training.set_weights(contents().parts_of(from.data(), from.size(), name)); });
}

void Trainer::read_gradients(std::span<float> to, std::string_view name) const {
    guarded([&] {
        for (const auto& [each, part] : contents().parts_of(to.data(), to.size(), name))
            copy_floats(contents().training.gradient(each), part);
    });
}

void Trainer::write_gradients(std::span<const float> from, std::string_view name) {
    guarded([&] { contents().training.set_gradients(contents().parts_of(from.data(), from.size(), name)); });
}

void Trainer::save_checkpoint(const std::filesystem::path& path) const {
    guarded([&] { contents().training.save_checkpoint(path); });
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
    guarded([&] { contents().training.load_checkpoint(path); });
}

void Trainer::export_model(const std::filesystem::path& path) const {
    guarded([&] { contents().training.save_model(path); });
}

}  // namespace ortrain::api
