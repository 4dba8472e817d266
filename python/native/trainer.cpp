#include "python/native/trainer.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <climits>
#include <mutex>

namespace ortrain::python {
namespace {

using api::Type;
using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
using ConstFloats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

[[noreturn]] void refuse(const std::string& name, const std::string& cause) {
    throw api::Error(api::Fault::BadInput, "the batch: array '" + name + "': " + cause);
}

Type type_of(const std::string& name, nb::dlpack::dtype dtype) {
    using Code = nb::dlpack::dtype_code;
    static const std::map<std::pair<Code, int>, Type> types{
        {{Code::Int, 8}, Type::Int8},       {{Code::Int, 16}, Type::Int16},
        {{Code::Int, 32}, Type::Int32},     {{Code::Int, 64}, Type::Int64},
        {{Code::UInt, 8}, Type::UInt8},     {{Code::UInt, 16}, Type::UInt16},
        {{Code::UInt, 32}, Type::UInt32},   {{Code::UInt, 64}, Type::UInt64},
        {{Code::Float, 16}, Type::Float16}, {{Code::Float, 32}, Type::Float32},
        {{Code::Float, 64}, Type::Float64}, {{Code::Bfloat, 16}, Type::BFloat16},
        {{Code::Bool, 8}, Type::Bool}};
    const auto found = types.find({static_cast<Code>(dtype.code), dtype.bits});
    if (found == types.end())
        refuse(name, "its elements are not real numbers; convert it to the model's type");
    return found->second;
}

/// Views of Python's arrays, which it keeps alive. Only those that are not dense are copied.
class HeldBatch {
public:
    explicit HeldBatch(const nb::dict& arrays) {
        for (const auto& [key, value] : arrays) {
            const auto name = nb::cast<std::string>(nb::str(key));
            AnyArray& array = held_.emplace_back();
            if (!nb::try_cast(value, array))
                refuse(name,
                       "it is no array of numbers in the CPU's memory; give one of NumPy's, or any that has "
                       "__dlpack__");
            views_.emplace_back(name, std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                                type_of(name, array.dtype()),
                                std::span(static_cast<const std::byte*>(array.data()), array.nbytes()));
        }
    }

    const api::Batch& views() const { return views_; }

private:
    std::vector<AnyArray> held_;
    api::Batch views_;
};

/// An api::Trainer that Python's threads may share.
class SharedTrainer {
public:
    SharedTrainer(const nb::bytes& model, const GivenOptions& given, nb::callable listener)
        : listener_(std::move(listener)) {
        const std::string path = text_of(model);
        const api::Options options = options_from(given);
        Call(listener_).make(
            [&] { trainer_ = std::make_unique<api::Trainer>(api::Model::load(path), options); });
    }

    /// Calls a member, with no GIL and no other thread in the trainer. Ctrl-C waits, so a step is never half
    /// done.
    template <class Member, class... Arguments>
    auto call(Member member, const Arguments&... arguments) {
        using Result = std::decay_t<std::invoke_result_t<Member, api::Trainer&, Arguments...>>;
        if constexpr (std::is_void_v<Result>) {
            exclusively([&] { std::invoke(member, *trainer_, arguments...); });
        } else {
            Result result{};
            exclusively([&] { result = std::invoke(member, *trainer_, arguments...); });
            return result;
        }
    }

private:
    void exclusively(const std::function<void()>& work) {
        Call call(listener_);
        call.tolerate(INT_MAX);
        call.make([&] {
            const std::scoped_lock lock(mutex_);
            work();
        });
    }

    nb::callable listener_;
    std::recursive_mutex mutex_;  ///< since a listener may ask the trainer something
    std::unique_ptr<api::Trainer> trainer_;
};

template <auto member, class... Arguments>
auto forward(SharedTrainer& trainer, Arguments... arguments) {
    return trainer.call(member, arguments...);
}

template <auto member, class... Arguments>
auto on_batch(SharedTrainer& trainer, const nb::dict& batch, Arguments... arguments) {
    return trainer.call(member, HeldBatch(batch).views(), arguments...);
}

template <auto member, class Array>
void on_buffer(SharedTrainer& trainer, const Array& buffer, const std::string& name) {
    trainer.call(member, std::span(buffer.data(), buffer.size()), name);
}

template <auto member>
void on_path(SharedTrainer& trainer, const nb::bytes& path) {
    trainer.call(member, text_of(path));
}

nb::list predict(SharedTrainer& trainer, const nb::dict& batch) {
    nb::list answers;
    for (const auto& [name, shape, elements] : on_batch<&api::Trainer::predict>(trainer, batch))
        answers.append(
            nb::make_tuple(name, shape, nb::bytearray(elements.data(), elements.size() * sizeof(float))));
    return answers;
}

nb::list weights(SharedTrainer& trainer) {
    nb::list all;
    for (const api::Weight& weight : trainer.call(&api::Trainer::weights))
        all.append(nb::make_tuple(weight.name, weight.shape, static_cast<int>(weight.role)));
    return all;
}

}  // namespace

void add_trainer(nb::module_& module) {
    using api::Trainer;
    nb::class_<SharedTrainer>(module, "Trainer")
        .def(nb::init<const nb::bytes&, const GivenOptions&, nb::callable>())
        .def("train", on_batch<&Trainer::train>)
        .def("accumulate", on_batch<&Trainer::accumulate, double>)
        .def("step", forward<&Trainer::step>)
        .def("zero_gradients", forward<&Trainer::zero_gradients>)
        .def("scores", on_batch<&Trainer::scores>)
        .def("predict", predict)
        .def("learning_rate", forward<&Trainer::learning_rate>)
        .def("set_learning_rate", forward<&Trainer::set_learning_rate, double>)
        .def("steps", forward<&Trainer::steps>)
        .def("weights", weights)
        .def("read_parameters", on_buffer<&Trainer::read_parameters, Floats>)
        .def("write_parameters", on_buffer<&Trainer::write_parameters, ConstFloats>)
        .def("read_gradients", on_buffer<&Trainer::read_gradients, Floats>)
        .def("write_gradients", on_buffer<&Trainer::write_gradients, ConstFloats>)
        .def("save_checkpoint", on_path<&Trainer::save_checkpoint>)
        .def("load_checkpoint", on_path<&Trainer::load_checkpoint>)
        .def("export_model", on_path<&Trainer::export_model>);
}

}  // namespace ortrain::python
