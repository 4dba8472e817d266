#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/native/trainer.h"

// ortrain._native: libortrain's calls as they are. ortrain/*.py gives them Python's manners.
namespace ortrain::python {
namespace {

using api::Model;
using api::Options;
using Command = std::function<std::string(const Model&, const Options&)>;

nb::bytes call_on(const nb::bytes& model, const GivenOptions& given, Call& call, const Command& command) {
    const std::string path = text_of(model);
    const Options options = options_from(given);
    std::string result;
    call.make([&] { result = command(Model::load(path), options); });
    return bytes_of(result);
}

template <auto member>
nb::bytes plain(const nb::bytes& model, const GivenOptions& given, const nb::callable& listener) {
    Call call(listener);
    return call_on(model, given, call, member);
}

void build_grad(const nb::bytes& model, const GivenOptions& given, const nb::callable& listener,
                const nb::bytes& output) {
    Call call(listener);
    call_on(model, given, call, [path = text_of(output)](const Model& loaded, const Options& options) {
        loaded.build_grad(path, options);
        return std::string();
    });
}

nb::bytes run(const nb::bytes& model, const GivenOptions& given, const nb::callable& listener,
              const nb::callable& on_event) {
    Call call(listener);
    return call_on(model, given, call, [&](const Model& loaded, const Options& options) {
        return loaded.run(options, [&](const std::string& event) {
            call.tolerate(1);  // there is work to lose, so the run ends its step and saves
            return call.tell(on_event, event);
        });
    });
}

nb::bytes generate(const nb::bytes& model, const GivenOptions& given, const nb::callable& listener,
                   const nb::callable& on_text) {
    Call call(listener);
    return call_on(model, given, call, [&](const Model& loaded, const Options& options) {
        return loaded.generate(options, [&](std::string_view piece) { call.tell(on_text, piece); });
    });
}

nb::list options_of(std::string_view call) {
    nb::list all;
    for (const auto& [name, value, repeats, placeholder, help] : api::options_of(call))
        all.append(nb::make_tuple(name, static_cast<int>(value), repeats, placeholder, help));
    return all;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const api::Error& error) {
        const nb::object exception =
            nb::module_::import_("ortrain.errors")
                .attr("error_for")(static_cast<int>(error.fault()), bytes_of(error.what()));
        PyErr_SetObject(exception.type().ptr(), exception.ptr());
    }
}

}  // namespace
}  // namespace ortrain::python

NB_MODULE(_native, module) {
    using namespace ortrain::python;
    nb::set_leak_warnings(false);  // a daemon thread or a notebook may hold a trainer to the end
    nb::register_exception_translator(translate);
    ortrain::api::set_listener(Call::hear);
    module.attr("version") = ortrain::api::version();
    module.def("options_of", options_of);
    module.def("build_grad", build_grad);
    module.def("inspect", plain<&Model::inspect>);
    module.def("plan", plain<&Model::plan>);
    module.def("run", run);
    module.def("evaluate", plain<&Model::evaluate>);
    module.def("predict", plain<&Model::predict>);
    module.def("generate", generate);
    add_trainer(module);
}
