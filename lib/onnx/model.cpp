#include "onnx/model.h"

#include <set>

#include "onnx/edits/head.h"
#include "onnx/edits/integer_layers.h"
#include "onnx/edits/latent_weights.h"
#include "onnx/edits/layers.h"
#include "onnx/edits/lora.h"
#include "onnx/empty_cache.h"
#include "onnx/file/edit.h"
#include "onnx/file/encoder_decoder.h"
#include "onnx/file/training_graph.h"
#include "onnx/set_inputs.h"
#include "onnx/weights/ties.h"
#include "onnx/weights/values.h"

namespace ortrain {

struct Model::Contents {
    std::shared_ptr<const StoredModel> as_loaded;
    std::shared_ptr<const StoredModel> stored;  ///< the same, with the new head and the untied copies
    Decoded decoded;
    std::vector<Weight> weights;
    std::vector<std::string> notes;

    /// Where this is a recipe's source: the parameters as the training graph has them now.
    std::map<std::string, Tensor> current_parameters;

    /// A model with a new head, before its weights are found.
    struct Headed {
        StoredModel stored;
        NewHead head;
        std::vector<std::string> notes;
    };
    std::shared_ptr<const Headed> headed;

    /// Where it was joined from two files.
    std::shared_ptr<const EncoderDecoder> halves;

    /// Only `decoded` has their branches and factors.
    std::vector<Adapter> adapters;
    Patch unmerged_adapters;
    std::shared_ptr<const Contents> unadapted;
    LoraOptions lora;

    /// Only `decoded` has their floats.
    std::vector<LatentWeight> latent_weights;

    static std::shared_ptr<Contents> of(StoredModel model);

    std::vector<Judged> untie_and_judge(const TieOptions& options);
    void take_weights(std::vector<Judged> tensors);
    void take_current_parameters();
    Tensor current_value(const std::string& name, const Tensor& initial) const;
    std::map<std::string, Tensor> with_tied_copies(const std::map<std::string, Tensor>& changed) const;
    StoredModel with_values(const std::map<std::string, Tensor>& values) const;
    StoredModel with_values_and_adapters(std::map<std::string, Tensor> values) const;
};

namespace {

/// Removes the Constant nodes and initializers that define these values, from subgraphs too.
void remove_definitions(OnnxGraph& graph, const std::set<std::string>& names) {
    std::erase_if(graph.initializers,
                  [&](const auto& initializer) { return names.contains(initializer.first); });
    std::erase_if(graph.nodes, [&](const OnnxNode& node) {
        return node.outputs.size() == 1 && names.contains(node.outputs[0]);
    });
    for (OnnxNode& node : graph.nodes) {
        for (auto& [name, attribute] : node.attributes) {
            auto* subgraph = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute);
            if (!subgraph) continue;
            auto edited = std::make_shared<OnnxGraph>(**subgraph);
            remove_definitions(*edited, names);
            *subgraph = std::move(edited);
        }
    }
}

Tensor scaled(const Tensor& values, double factor) {
    Tensor result(values.dtype(), values.shape());
    for (int64_t at = 0; at < values.size(); ++at) result.set_number(at, values.number(at) * factor);
    return result;
}

/// "a", "a and 2 more"
std::string first_of(const std::vector<std::string>& names) {
    return names.size() == 1 ? names.front() : fmt::format("{} and {} more", names.front(), names.size() - 1);
}

}  // namespace

std::shared_ptr<Model::Contents> Model::Contents::of(StoredModel model) {
    const auto stored = std::make_shared<const StoredModel>(std::move(model));
    try {
        return std::make_shared<Contents>(Contents{stored, stored, decode(*stored)});
    } catch (const Error& error) {
        throw error.within(fmt::format("cannot load {}", stored->path.string()));
    }
}

std::vector<Judged> Model::Contents::untie_and_judge(const TieOptions& options) {
    std::vector<Judged> tensors = judge_tensors(decoded, {}, !options.as_version_1);
    const std::map<std::string, Tensor> chosen = choose_untied(tensors, options);
    if (chosen.empty()) return tensors;

    StoredModel edited = *stored;
    std::set<std::string> untied;
    std::vector<std::string> originals;
    const auto copies_by_original = untie(edited, chosen);
    for (const auto& [original, copies] : copies_by_original) {
        originals.push_back(original);
        untied.insert(original);
        untied.insert(copies.begin(), copies.end());
    }
    if (untied.empty()) return tensors;
    notes.push_back(fmt::format(
        "untied {}, read by several layers, into {} tensors that are trained apart (--tie joins two again)",
        first_of(originals), untied.size()));
    stored = std::make_shared<const StoredModel>(std::move(edited));
    decoded = decode(*stored);
    // A copy is what its original was found to be.
    for (const auto& [original, copies] : copies_by_original) {
        if (is_uniform(chosen.at(original))) continue;
        untied.erase(original);
        const auto kind = decoded.declared_kinds.find(original);
        for (const std::string& copy : copies) {
            untied.erase(copy);
            if (kind != decoded.declared_kinds.end()) decoded.declared_kinds[copy] = kind->second;
        }
    }
    tensors = judge_tensors(decoded, untied, !options.as_version_1);
    if (!options.as_version_1) tie_repeated_calls(tensors, decoded.graph, copies_by_original, options);
    return tensors;
}

void Model::Contents::take_weights(std::vector<Judged> tensors) {
    std::set<std::string> moved;
    std::vector<std::string> from_nodes;
    std::vector<std::string> in_functions;
    std::vector<std::string> shared;
    for (Judged& tensor : tensors) {
        Weight& weight = tensor.weight;
        if (!decoded.homes.contains(weight.name)) {
            if (tensor.uses != 0 && !is_uniform(weight.value)) in_functions.push_back(weight.name);
            continue;
        }
        const bool is_parameter = weight.role == Weight::Role::Parameter;
        if (!decoded.graph.initializers.contains(weight.name)) {
            moved.insert(weight.name);
            if (is_parameter) from_nodes.push_back(weight.name);
        }
        if (is_parameter && !tensor.aliases.empty() && tensor.readers > 1) shared.push_back(weight.name);
        weights.push_back(std::move(weight));
    }
    if (!moved.empty()) remove_definitions(decoded.graph, moved);
    for (const Weight& weight : weights) decoded.graph.initializers.emplace(weight.name, weight.value);

    const auto note = [&](const std::vector<std::string>& names, std::string_view what) {
        if (!names.empty()) notes.push_back(fmt::format("{}: {}", what, first_of(names)));
    };
    note(from_nodes, "weights in Constant nodes or subgraphs are trained where they are");
    note(in_functions, "tensors stored inside functions are not trained");
    note(shared, "weights that several layers share through Identity nodes stay tied (--untie parts them)");
}

void Model::Contents::take_current_parameters() {
    std::map<std::string, Tensor> changed;
    for (const Weight& weight : weights) {
        const auto current = current_parameters.find(weight.name);
        if (current == current_parameters.end() || current->second.shape() != weight.value.shape()) continue;
        if (current->second.cast(weight.value.dtype()) != weight.value) changed.insert(*current);
    }
    if (changed.empty()) return;

    changed = with_tied_copies(changed);
    stored = std::make_shared<const StoredModel>(with_values(changed));
    for (Weight& weight : weights) {
        if (changed.contains(weight.name))
            decoded.graph.initializers[weight.name] = weight.value = changed[weight.name];
    }
}

Tensor Model::Contents::current_value(const std::string& name, const Tensor& initial) const {
    const auto current = current_parameters.find(name);
    const bool fits = current != current_parameters.end() && current->second.shape() == initial.shape();
    return fits ? current->second.cast(initial.dtype()) : initial;
}

/// In their stored types, too.
std::map<std::string, Tensor> Model::Contents::with_tied_copies(
    const std::map<std::string, Tensor>& changed) const {
    std::map<std::string, Tensor> values;
    for (const auto& [name, value] : changed) {
        const auto old = decoded.graph.initializers.find(name);
        ensure(old != decoded.graph.initializers.end() && old->second.shape() == value.shape(),
               "a changed weight must be an initializer, and keep its shape");
        values[name] = value.cast(old->second.dtype());
    }
    for (const Weight& weight : weights) {
        if (!weight.tie || !changed.contains(weight.tie->to)) continue;
        const Tensor& original = values[weight.tie->to];
        values[weight.name] = weight.tie->transposed ? transposed(original) : original;
    }
    return values;
}

StoredModel Model::Contents::with_values(const std::map<std::string, Tensor>& values) const {
    std::map<Home, Tensor> by_home;
    for (const auto& [name, value] : values) by_home[decoded.homes.at(name)] = value;
    StoredModel result = *stored;
    set_values(result, by_home);
    return result;
}

StoredModel Model::Contents::with_values_and_adapters(std::map<std::string, Tensor> values) const {
    const auto current = [&](const std::string& name) -> Tensor& {
        return values.try_emplace(name, decoded.graph.initializers.at(name)).first->second;
    };
    Patch unmerged = unmerged_adapters;
    for (auto& [name, value] : unmerged.initializers) {
        if (is_float(value.dtype())) value = current(name);
    }
    std::map<Home, Amendment> merges;
    for (const Adapter& adapter : adapters) {
        for (const auto& [name, by_rows] : adapter.holders) {
            if (!adapter.is_merged) continue;
            merges[decoded.homes.at(name)] = merging(current(adapter.a), current(adapter.b), adapter.scale,
                                                     by_rows, current(name).dtype());
        }
        values.erase(adapter.a);
        values.erase(adapter.b);
    }
    for (const LatentWeight& latent : latent_weights) {
        Tensor& value = current(latent.weight.name);
        value = latent.quantized(value);
    }
    StoredModel result = with_values(values);
    amend_values(result, merges);
    if (!unmerged.replacements.empty()) apply_patch(result, unmerged);
    return result;
}

Model Model::load(const std::filesystem::path& path) { return Model(Contents::of(read_model(path))); }

Model Model::load_copy(const std::filesystem::path& path) {
    StoredModel stored = read_model(path);
    stored.release_files();
    return Model(Contents::of(std::move(stored)));
}

Model Model::from_bytes(std::span<const std::byte> bytes) { return Model(Contents::of(copy_model(bytes))); }

Model Model::join(const Model& encoder, const Model& decoder) {
    const auto halves =
        std::make_shared<const EncoderDecoder>(*encoder.contents_->as_loaded, *decoder.contents_->as_loaded);
    const auto joined = Contents::of(halves->joined());
    joined->halves = halves;
    return Model(joined);
}

const std::filesystem::path& Model::path() const { return contents_->stored->path; }

std::vector<std::filesystem::path> Model::files() const {
    std::vector<std::filesystem::path> files = contents_->stored->external_files;
    files.push_back(path());
    if (contents_->halves) files.push_back(contents_->halves->decoder_path());
    return files;
}

Metadata Model::metadata() const { return metadata_of(*contents_->as_loaded); }
const OnnxGraph& Model::graph() const { return contents_->decoded.graph; }
const std::vector<Weight>& Model::weights() const { return contents_->weights; }
const std::vector<std::string>& Model::notes() const { return contents_->notes; }
const NewHead* Model::new_head() const { return contents_->headed ? &contents_->headed->head : nullptr; }
const std::vector<Adapter>& Model::adapters() const { return contents_->adapters; }

Model Model::with_new_head(const HeadOptions& options) const {
    ensure(!contents_->headed && weights().empty(), "a new head comes before the weights are found");
    StoredModel stored = *contents_->as_loaded;
    const IntegerLayers integers(contents_->decoded);
    HeadEdit edit = design_head(integers.view(), options);
    if (const Patch needed = integers.needed_by(edit.patch);
        !needed.replacements.empty() && !out_of_reach(stored, needed)) {
        apply_patch(stored, needed);
        edit = design_head(decode(stored), options);
    }
    if (out_of_reach(stored, edit.patch)) {
        inline_functions(stored);
        edit = design_head(decode(stored), options);
        edit.notes.emplace_back("the old head lies in a function, so the model's functions are inlined");
    }
    if (const std::optional<std::string> value = out_of_reach(stored, edit.patch)) {
        throw unsupported(
            "--new-head cannot reach '{}' inside a function; export the model without functions", *value);
    }
    apply_patch(stored, edit.patch);

    const auto edited = Contents::of(stored);
    edited->as_loaded = contents_->as_loaded;
    edited->notes = edit.notes;
    edited->headed = std::make_shared<const Contents::Headed>(std::move(stored), edit.head, edit.notes);
    // A training graph that was built without this head holds the old one, perhaps under the same names.
    edited->current_parameters = contents_->current_parameters;
    const Layers old(graph());
    std::erase_if(edited->current_parameters, [&](const auto& parameter) {
        const Tensor* before =
            edit.patch.initializers.contains(parameter.first) ? old.stored(parameter.first) : nullptr;
        return before && *before == parameter.second.cast(before->dtype());
    });
    return Model(edited);
}

Model Model::with_weights_found(const TieOptions& options) const {
    const auto& headed = contents_->headed;
    const auto found = Contents::of(headed ? headed->stored : *contents_->as_loaded);
    found->as_loaded = contents_->as_loaded;
    found->halves = contents_->halves;
    found->headed = headed;
    if (headed) found->notes = headed->notes;
    found->current_parameters = contents_->current_parameters;
    std::vector<Judged> tensors = found->untie_and_judge(options);
    for (std::string& note : tie_embeddings(tensors, options)) found->notes.push_back(std::move(note));
    if (const auto copies = tie_branches(tensors, found->decoded.homes, options); !copies.empty()) {
        found->notes.push_back(fmt::format(
            "weights that each branch stores again are trained as one (--untie keeps them apart): {}",
            first_of(copies)));
    }
    if (const auto copies = tie_repeated_modules(tensors, options); !copies.empty()) {
        found->notes.push_back(
            fmt::format("weights that a module stores again for each use are trained as one (--untie keeps "
                        "them apart): {}",
                        first_of(copies)));
    }
    found->take_weights(std::move(tensors));
    tie_as_asked(found->weights, options);
    found->take_current_parameters();
    return Model(found);
}

Model Model::with_adapters(const LoraOptions& options) const {
    ensure(adapters().empty(), "a model gets its adapters all at once");
    const IntegerLayers integers(contents_->decoded);
    LoraEdit edit = design_adapters(integers.view(), weights(), new_head(), options);
    const auto edited = std::make_shared<Contents>(*contents_);
    OnnxGraph& graph = edited->decoded.graph;
    if (const Patch needed = integers.needed_by(edit.kept);
        !needed.replacements.empty() && !out_of_reach(*contents_->stored, needed)) {
        StoredModel stored = *contents_->stored;
        apply_patch(stored, needed);
        edited->stored = std::make_shared<const StoredModel>(std::move(stored));
        add_to_graph(needed, graph);
    }
    if (const std::optional<std::string> value = out_of_reach(*edited->stored, edit.kept)) {
        throw unsupported(
            "--lora: the layer that computes '{}' has a quantized or tied weight, so its adapter would stay "
            "as nodes, which ortrain cannot add to a function or a subgraph; narrow the pattern, or export "
            "the model without those",
            *value);
    }
    add_to_graph(edit.merged, graph);
    add_to_graph(edit.kept, graph);
    for (const Adapter& adapter : edit.adapters) {
        for (const std::string& name : {adapter.a, adapter.b}) {
            Tensor& value = graph.initializers.at(name);
            value = edited->current_value(name, value);
            edited->weights.push_back({name, "", value, Weight::Role::Parameter, "a factor of an adapter"});
        }
    }
    edited->adapters = std::move(edit.adapters);
    edited->unmerged_adapters = std::move(edit.kept);
    edited->unadapted = contents_;
    edited->lora = options;
    edited->notes.insert(edited->notes.end(), edit.notes.begin(), edit.notes.end());
    return Model(edited);
}

Model Model::with_latent_weights(const std::function<bool(const Weight&)>& is_wanted) const {
    std::vector<LatentWeight> latent = find_latent_weights(contents_->decoded);
    std::erase_if(latent, [&](const LatentWeight& each) { return !is_wanted(each.weight); });
    if (latent.empty()) return *this;

    const auto edited = std::make_shared<Contents>(*contents_);
    std::vector<std::string> names;
    for (LatentWeight& each : latent) {
        each.weight.value = edited->current_value(each.weight.name, each.weight.value);
        edited->weights.push_back(each.weight);
        names.push_back(each.weight.name);
    }
    add_to_graph(latent, edited->decoded.graph);
    edited->latent_weights = std::move(latent);
    edited->notes.push_back(fmt::format(
        "quantized weights are trained through their rounding, and saved with the same scales: {}",
        first_of(names)));
    return Model(edited);
}

Model Model::with_inputs_set(const std::map<std::string, double>& numbers) const {
    if (numbers.empty()) return *this;
    const auto edited = std::make_shared<Contents>(*contents_);
    set_inputs(edited->decoded.graph, numbers);
    return Model(edited);
}

Model Model::with_empty_cache() const {
    const auto edited = std::make_shared<Contents>(*contents_);
    const std::vector<std::string> gone = empty_the_cache(edited->decoded.graph);
    if (gone.empty()) return *this;
    edited->notes.push_back(
        fmt::format("whole texts are read at once, so the inputs of the cache for generating stay empty: {}; "
                    "the trained model keeps them",
                    first_of(gone)));
    return Model(edited);
}

void Model::save_trained(const std::filesystem::path& path, const std::map<std::string, Tensor>& changed,
                         const Metadata& metadata, const std::filesystem::path& decoder_path) const {
    StoredModel trained = contents_->with_values_and_adapters(contents_->with_tied_copies(changed));
    set_inference_mode(trained);
    set_metadata(trained, metadata);
    if (decoder_path.empty()) return write_model(std::move(trained), path);
    ensure(contents_->halves != nullptr, "only a joined model has a decoder of its own");
    auto [encoder, decoder] = contents_->halves->parted(trained);
    write_model(std::move(decoder), decoder_path);
    write_model(std::move(encoder), path);
}

std::map<std::string, Tensor> Model::save_adaptable(const std::filesystem::path& path,
                                                    const std::map<std::string, Tensor>& changed,
                                                    const Metadata& metadata) const {
    // The scale goes into a factor, so that the file serves adapters of any alpha.
    LoraOptions unscaled = contents_->lora;
    unscaled.alpha = static_cast<double>(unscaled.rank);
    const Contents& before = *contents_->unadapted;
    LoraEdit edit =
        design_adapters(IntegerLayers(before.decoded).view(), before.weights, new_head(), unscaled);
    Patch& branches = edit.kept;
    branches.replacements.merge(edit.merged.replacements);
    branches.initializers.merge(edit.merged.initializers);
    StoredModel base = *contents_->stored;
    if (out_of_reach(base, branches)) return {};
    apply_patch(base, branches);

    std::map<std::string, Tensor> inputs;
    for (const Weight& weight : weights()) {
        if (changed.contains(weight.name))
            inputs[weight.name] = changed.at(weight.name).cast(weight.value.dtype());
    }
    for (const LatentWeight& latent : contents_->latent_weights) {
        if (const auto input = inputs.find(latent.weight.name); input != inputs.end())
            input->second = latent.quantized(input->second);
    }
    for (const Adapter& adapter : adapters()) {
        if (inputs.contains(adapter.b)) inputs[adapter.b] = scaled(inputs[adapter.b], adapter.scale);
    }
    if (!make_overridable(base, inputs)) return {};
    set_inference_mode(base);
    set_metadata(base, metadata);
    write_model(std::move(base), path);
    return inputs;
}

void Model::save_training_graph(const std::filesystem::path& path, const OnnxGraph& exported,
                                const std::vector<std::string>& overridable,
                                const std::string& settings) const {
    std::map<const std::byte*, Weight::Tie> parameters;
    const std::set<std::string> held(overridable.begin(), overridable.end());
    for (const Weight& weight : weights()) {
        const Weight::Tie holder = weight.tie.value_or(Weight::Tie{weight.name});
        if (held.contains(holder.to) || (weight.tie && exported.initializers.contains(holder.to))) {
            parameters.emplace(weight.value.bytes().data(), holder);
        }
    }
    StoredModel training_graph = encode(exported, overridable);
    training_graph.path = this->path();
    training_graph.external_files = contents_->stored->external_files;
    add_recipe(training_graph, *contents_->as_loaded, settings, parameters);
    write_model(std::move(training_graph), path);
}

std::optional<Model::Recipe> Model::recipe() const {
    try {
        std::optional<StoredRecipe> stored = read_recipe(*contents_->as_loaded);
        if (!stored) return std::nullopt;
        const auto source = Contents::of(std::move(stored->source));
        source->current_parameters = std::move(stored->parameters);
        return Recipe{Model(source), std::move(stored->settings)};
    } catch (const Error& error) {
        throw error.within(path().string());
    }
}

}  // namespace ortrain
