#include "ortrain/c_api.h"

#include <algorithm>
#include <limits>

#include "ortrain/ortrain.h"

struct ortrain_model : ortrain::api::Model {};
struct ortrain_trainer : ortrain::api::Trainer {};

namespace {

using namespace ortrain::api;

/// Of a fixed size, so that reporting a lack of memory needs none.
thread_local char last_error[4096];

ortrain_status failure(Fault fault, std::string_view message) noexcept {
    last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
    return static_cast<ortrain_status>(fault);
}

ortrain_status status_of(const auto& call) noexcept {
    try {
        call();
        return ORTRAIN_OK;
    } catch (const Error& error) {
        return failure(error.fault(), error.what());
    } catch (const std::bad_alloc&) {
        return failure(Fault::OverLimit, "out of memory");
    } catch (const std::exception& error) {
        return failure(Fault::Internal, error.what());
    } catch (...) {
        return failure(Fault::Internal, "an exception of an unknown type");
    }
}

template <class T>
T* given(T* pointer, std::string_view what) {
    if (pointer == nullptr) throw Error(Fault::BadInput, std::string(what) + " is null");
    return pointer;
}

template <class T>
std::span<T> span_of(T* start, size_t count, std::string_view what) {
    return {count == 0 ? start : given(start, what), count};
}

const Model& model_of(const ortrain_model* model) { return *given(model, "the model"); }
const Trainer& trainer_of(const ortrain_trainer* trainer) { return *given(trainer, "the trainer"); }
Trainer& trainer_of(ortrain_trainer* trainer) { return *given(trainer, "the trainer"); }
std::filesystem::path path_of(const char* path) { return given(path, "the path"); }
std::string_view name_or_none(const char* name) { return name == nullptr ? "" : name; }

Options copies_of(const ortrain_option* options, size_t count) {
    Options copies;
    for (const auto& [name, value] : span_of(options, count, "the list of options")) {
        const std::string known = given(name, "an option's name");
        copies.emplace_back(known, given(value, "the value of '" + known + "'"));
    }
    return copies;
}

Batch batch_of(const ortrain_array* arrays, size_t count) {
    Batch batch;
    for (const ortrain_array& array : span_of(arrays, count, "the batch")) {
        const std::string name = given(array.name, "an array's name");
        const auto shape = span_of(array.shape, array.rank, "the shape of '" + name + "'");
        const auto* data = static_cast<const std::byte*>(array.data);
        batch.emplace_back(name, std::vector(shape.begin(), shape.end()), static_cast<Type>(array.type),
                           span_of(data, array.bytes, "the data of '" + name + "'"));
    }
    return batch;
}

/// Checks the place for a result before the work that makes it.
template <class T>
ortrain_status status_of(T* result, const auto& make) noexcept {
    return status_of([&] {
        given(result, "the place for the result");
        *result = make();
    });
}

/// Each caller's lambda is a type of its own, and so has its own text.
ortrain_status text_of(const char** result, const auto& make) noexcept {
    return status_of(result, [&] {
        thread_local std::string text;
        text = make();
        return text.c_str();
    });
}

template <class T>
const T& item_at(const std::vector<T>& all, size_t index, const char* what) {
    if (index < all.size()) return all[index];
    throw Error(Fault::BadInput, std::string("there is no ") + what + " " + std::to_string(index) +
                                     "; the last is " + std::to_string(all.size() - 1));
}

void store_if_wanted(double* place, double value) {
    if (place != nullptr) *place = value;
}

}  // namespace

const char* ortrain_version() { return version(); }
const char* ortrain_last_error() { return last_error; }

ortrain_status ortrain_set_listener(ortrain_listener listener, void* context) {
    return status_of([&] {
        if (listener == nullptr) return set_listener(nullptr);
        set_listener([=](Level level, const std::string& sentence) {
            listener(static_cast<ortrain_level>(level), sentence.c_str(), context);
        });
    });
}

ortrain_status ortrain_load_model(const char* path, ortrain_model** model) {
    return status_of(model, [&] { return new ortrain_model{Model::load(path_of(path))}; });
}

ortrain_status ortrain_model_from_bytes(const void* bytes, size_t size, ortrain_model** model) {
    return status_of(model, [&] {
        return new ortrain_model{
            Model::from_bytes(span_of(static_cast<const std::byte*>(bytes), size, "the data"))};
    });
}

void ortrain_free_model(ortrain_model* model) { delete model; }

ortrain_status ortrain_build_grad(const ortrain_model* model, const char* path, const ortrain_option* options,
                                  size_t count) {
    return status_of([&] { model_of(model).build_grad(path_of(path), copies_of(options, count)); });
}

ortrain_status ortrain_inspect(const ortrain_model* model, const ortrain_option* options, size_t count,
                               const char** json) {
    return text_of(json, [&] { return model_of(model).inspect(copies_of(options, count)); });
}

ortrain_status ortrain_plan(const ortrain_model* model, const ortrain_option* options, size_t count,
                            const char** json) {
    return text_of(json, [&] { return model_of(model).plan(copies_of(options, count)); });
}

ortrain_status ortrain_run(const ortrain_model* model, const ortrain_option* options, size_t count,
                           ortrain_progress progress, void* context, const char** json) {
    return text_of(json, [&] {
        const auto tell = [=](const std::string& event) { return progress(event.c_str(), context) != 0; };
        return model_of(model).run(copies_of(options, count), progress == nullptr ? Progress() : tell);
    });
}

ortrain_status ortrain_evaluate_model(const ortrain_model* model, const ortrain_option* options, size_t count,
                                      const char** json) {
    return text_of(json, [&] { return model_of(model).evaluate(copies_of(options, count)); });
}

ortrain_status ortrain_predict_with_model(const ortrain_model* model, const ortrain_option* options,
                                          size_t count, const char** csv) {
    return text_of(csv, [&] { return model_of(model).predict(copies_of(options, count)); });
}

ortrain_status ortrain_generate(const ortrain_model* model, const ortrain_option* options, size_t count,
                                const char** text) {
    return text_of(text, [&] { return model_of(model).generate(copies_of(options, count)); });
}

ortrain_status ortrain_make_trainer(const ortrain_model* model, const ortrain_option* options, size_t count,
                                    ortrain_trainer** trainer) {
    return status_of(
        trainer, [&] { return new ortrain_trainer{Trainer(model_of(model), copies_of(options, count))}; });
}

void ortrain_free_trainer(ortrain_trainer* trainer) { delete trainer; }

ortrain_status ortrain_train(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                             double* loss) {
    return status_of([&] { store_if_wanted(loss, trainer_of(trainer).train(batch_of(batch, count))); });
}

ortrain_status ortrain_accumulate(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                                  double scale, double* loss) {
    return status_of(
        [&] { store_if_wanted(loss, trainer_of(trainer).accumulate(batch_of(batch, count), scale)); });
}

ortrain_status ortrain_step(ortrain_trainer* trainer) {
    return status_of([&] { trainer_of(trainer).step(); });
}

ortrain_status ortrain_zero_gradients(ortrain_trainer* trainer) {
    return status_of([&] { trainer_of(trainer).zero_gradients(); });
}

ortrain_status ortrain_evaluate(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                                double* loss, double* accuracy) {
    return status_of([&] {
        const Scores scores = trainer_of(trainer).evaluate(batch_of(batch, count));
        store_if_wanted(loss, scores.loss);
        store_if_wanted(accuracy, scores.accuracy.value_or(std::numeric_limits<double>::quiet_NaN()));
    });
}

ortrain_status ortrain_score(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                             const char* name, double* score) {
    return status_of(score, [&] {
        const std::string wanted = given(name, "the score's name");
        const auto scores = trainer_of(trainer).scores(batch_of(batch, count));
        return scores.contains(wanted) ? scores.at(wanted) : std::numeric_limits<double>::quiet_NaN();
    });
}

ortrain_status ortrain_predict(ortrain_trainer* trainer, const ortrain_array* batch, size_t count,
                               const ortrain_array** answers, size_t* answer_count) {
    return status_of(answers, [&] {
        thread_local std::vector<Answer> kept;
        thread_local std::vector<ortrain_array> views;
        given(answer_count, "the place for the count");
        kept = trainer_of(trainer).predict(batch_of(batch, count));
        views.clear();
        for (const auto& [name, shape, elements] : kept)
            views.push_back({name.c_str(), shape.data(), shape.size(), ORTRAIN_FLOAT32, elements.data(),
                             std::span(elements).size_bytes()});
        *answer_count = views.size();
        return views.data();
    });
}

ortrain_status ortrain_get_learning_rate(const ortrain_trainer* trainer, double* rate) {
    return status_of(rate, [&] { return trainer_of(trainer).learning_rate(); });
}

ortrain_status ortrain_set_learning_rate(ortrain_trainer* trainer, double rate) {
    return status_of([&] { trainer_of(trainer).set_learning_rate(rate); });
}

ortrain_status ortrain_get_steps(const ortrain_trainer* trainer, int64_t* steps) {
    return status_of(steps, [&] { return trainer_of(trainer).steps(); });
}

ortrain_status ortrain_get_parameter_count(const ortrain_trainer* trainer, size_t* count) {
    return status_of(count, [&] { return trainer_of(trainer).parameters().size(); });
}

ortrain_status ortrain_get_parameter(const ortrain_trainer* trainer, size_t index,
                                     ortrain_parameter* parameter) {
    return status_of(parameter, [&] {
        const auto& [name, shape, offset, size] =
            item_at(trainer_of(trainer).parameters(), index, "parameter");
        return ortrain_parameter{name.c_str(), shape.data(), shape.size(), offset, size};
    });
}

ortrain_status ortrain_get_flat_size(const ortrain_trainer* trainer, size_t* size) {
    return status_of(size, [&] { return trainer_of(trainer).flat_size(); });
}

ortrain_status ortrain_get_weight_count(const ortrain_trainer* trainer, size_t* count) {
    return status_of(count, [&] { return trainer_of(trainer).weights().size(); });
}

ortrain_status ortrain_get_weight(const ortrain_trainer* trainer, size_t index, ortrain_weight* weight) {
    return status_of(weight, [&] {
        const auto& [name, shape, size, role] = item_at(trainer_of(trainer).weights(), index, "weight");
        return ortrain_weight{name.c_str(), shape.data(), shape.size(), size,
                              static_cast<ortrain_role>(role)};
    });
}

ortrain_status ortrain_read_parameters(const ortrain_trainer* trainer, float* to, size_t size,
                                       const char* name) {
    return status_of(
        [&] { trainer_of(trainer).read_parameters(span_of(to, size, "the buffer"), name_or_none(name)); });
}

ortrain_status ortrain_write_parameters(ortrain_trainer* trainer, const float* from, size_t size,
                                        const char* name) {
    return status_of(
        [&] { trainer_of(trainer).write_parameters(span_of(from, size, "the buffer"), name_or_none(name)); });
}

ortrain_status ortrain_read_gradients(const ortrain_trainer* trainer, float* to, size_t size,
                                      const char* name) {
    return status_of(
        [&] { trainer_of(trainer).read_gradients(span_of(to, size, "the buffer"), name_or_none(name)); });
}

ortrain_status ortrain_write_gradients(ortrain_trainer* trainer, const float* from, size_t size,
                                       const char* name) {
    return status_of(
        [&] { trainer_of(trainer).write_gradients(span_of(from, size, "the buffer"), name_or_none(name)); });
}

ortrain_status ortrain_save_checkpoint(const ortrain_trainer* trainer, const char* path) {
    return status_of([&] { trainer_of(trainer).save_checkpoint(path_of(path)); });
}

ortrain_status ortrain_load_checkpoint(ortrain_trainer* trainer, const char* path) {
    return status_of([&] { trainer_of(trainer).load_checkpoint(path_of(path)); });
}

ortrain_status ortrain_export_model(const ortrain_trainer* trainer, const char* path) {
    return status_of([&] { trainer_of(trainer).export_model(path_of(path)); });
}
