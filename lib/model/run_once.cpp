#include "model/run_once.h"

#include "base/wording.h"
#include "model/indices.h"
#include "onnx/import.h"
#include "runtime/evaluate.h"

namespace ortrain {
namespace {

/// The array in the declared type. NumPy's defaults are wider than ONNX's, but fractions are not integers.
Tensor fitted(const std::string& name, const Tensor& array, const Type& declared) {
    const Type given{array.dtype(), to_shape(array.shape())};
    const bool converts = is_float(declared.dtype) || !is_float(given.dtype);
    const auto fits = [](const Dim& size, const Dim& taken) { return !taken.is_constant() || size == taken; };
    if (!converts || !std::ranges::equal(given.shape, declared.shape, fits)) {
        throw bad_input("array '{}' is {}, but the model takes {}; save it that way", name, given, declared);
    }
    return array.cast(declared.dtype);
}

void check_indices(const std::string& name, const Tensor& indices, const IndexRange& range) {
    for (int64_t i = 0; i < indices.size(); ++i) {
        if (const int64_t index = indices.integer(i);
            index >= range.count || (!range.classes && index < -range.count)) {
            throw bad_input("array '{}' holds {}, but selects from {}; use 0 to {}", name, index, range.count,
                            range.count - 1);
        }
    }
}

}  // namespace

Arrays run_graph(OnnxGraph source, const Arrays& arrays, const ProviderOptions& provider, const Log& log) {
    ImportOptions options{.evaluate = [](Value value) { return evaluate(value); }};
    for (const OnnxValue& output : source.outputs) options.wanted.push_back(output.name);
    Feeds feeds;
    for (const auto& [name, array] : arrays) {
        if (const auto input = std::ranges::find(source.inputs, name, &OnnxValue::name);
            input != source.inputs.end()) {
            if (!input->type) input->type = {array.dtype(), to_shape(array.shape())};
            feeds[name] = fitted(name, array, *input->type);
            options.shapes[name] = to_shape(array.shape());
        } else if (const auto stored = source.initializers.find(name); stored != source.initializers.end()) {
            stored->second = fitted(name, array, {stored->second.dtype(), to_shape(stored->second.shape())});
        } else {
            log.warn(fmt::format("the model has no input for the array '{}'", name));
        }
    }
    Names missing;
    for (const OnnxValue& input : source.inputs) {
        if (!feeds.contains(input.name)) missing.push_back(input.name);
    }
    if (!missing.empty())
        throw bad_input("the feed has no array for {}; save one for each input", quoted_list(missing));

    // Such a scalar may choose the only branch that fits the other inputs.
    std::erase_if(source.inputs, [&](const OnnxValue& input) {
        const Tensor& value = feeds.at(input.name);
        return value.rank() == 0 && is_integer(value.dtype()) &&
               source.initializers.emplace(input.name, value).second;
    });

    Graph graph;
    Computation computation = import_graph(graph, source, options);
    computation.updates.clear();
    for (const auto& [name, range] : index_ranges(computation.results()))
        check_indices(name, feeds.at(name), range);
    const std::shared_ptr<Provider> held = open_provider(provider);  // which evaluate() shares
    const std::vector<Tensor> results = evaluate(computation.results(), feeds, provider);
    std::ranges::for_each(held->take_warnings(), log.warn);
    Arrays outputs;
    for (size_t i = 0; i < results.size(); ++i) outputs[computation.outputs[i].name] = results[i];
    return outputs;
}

Arrays run_once(const Model& model, const Arrays& arrays, const ProviderOptions& provider, const Log& log) {
    try {
        return run_graph(model.graph(), arrays, provider, log);
    } catch (const Error& error) {
        throw error.within(model.path().string());
    }
}

}  // namespace ortrain
