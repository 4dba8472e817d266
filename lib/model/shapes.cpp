#include "model/shapes.h"

#include <fmt/ranges.h>

#include "model/indices.h"
#include "model/input_axes.h"

namespace ortrain {
namespace {

constexpr int64_t open = FieldSpec::any;

/// An input as the model declares it, and as far as its extents have been decided.
struct Binding {
    std::string name;
    Type declared;  ///< with the examples first, as the extents are
    int example_axis = 0;
    Extents extents;
};

using Bindings = std::vector<Binding>;

Bindings declared_bindings(const ModelSetup& setup) {
    Bindings bindings;
    Module module = setup.module();
    for (const auto& [name, type] : module.inputs()) {
        if (type->shape.empty()) {
            throw bad_input("{0}: input '{1}' is one number, with no axis of examples; add --set {1}=VALUE",
                            setup.path.string(), name);
        }
        const int axis = module.example_axes[name];
        Binding& binding =
            bindings.emplace_back(name, Type{type->dtype, examples_first(type->shape, axis)}, axis);
        for (const Dim& dim : binding.declared.shape)
            binding.extents.push_back(dim.is_constant() ? dim.constant() : open);
    }
    return bindings;
}

/// Calls `visit(binding, axis)` for each open extent within an example.
template <class Visit>
void each_open(Bindings& bindings, const Visit& visit) {
    for (Binding& binding : bindings) {
        for (size_t axis = 1; axis < binding.extents.size(); ++axis) {
            if (binding.extents[axis] == open) visit(binding, axis);
        }
    }
}

std::string symbol_at(const Binding& binding, size_t axis) { return format_as(binding.declared.shape[axis]); }

/// Decides what is still open. A shape also decides the same dimensions of the inputs that have none.
void bind_sizes(const Sizes& sizes, Bindings& bindings) {
    std::map<std::string, int64_t> dims = sizes.dims;
    each_open(bindings, [&](Binding& binding, size_t axis) {
        const auto shape = sizes.shapes.find(binding.name);
        if (shape == sizes.shapes.end()) return;
        binding.extents[axis] = examples_first(shape->second, binding.example_axis)[axis];
        dims.try_emplace(symbol_at(binding, axis), binding.extents[axis]);
    });
    each_open(bindings, [&](Binding& binding, size_t axis) {
        if (const auto dim = dims.find(symbol_at(binding, axis)); dim != dims.end()) {
            binding.extents[axis] = dim->second;
        }
    });
}

std::vector<FieldSpec> examples_of(const Bindings& bindings) {
    std::vector<FieldSpec> examples;
    for (const Binding& binding : bindings) {
        examples.push_back(
            {binding.name, binding.declared.dtype, {binding.extents.begin() + 1, binding.extents.end()}});
    }
    return examples;
}

/// Token ids, and the masks and positions that go with them.
bool holds_tokens(const Binding& binding) {
    return !is_float(binding.declared.dtype) && binding.extents.size() == 2;
}

Bindings with_token_length(Bindings bindings, int64_t length) {
    Sizes sizes;
    each_open(bindings, [&](const Binding& binding, size_t axis) {
        if (holds_tokens(binding)) sizes.dims[symbol_at(binding, axis)] = length;
    });
    bind_sizes(sizes, bindings);
    return bindings;
}

void check_all_bound(const ModelSetup& setup, Bindings bindings, int64_t batch_size) {
    each_open(bindings, [&](const Binding& binding, size_t axis) {
        Names extents;
        for (const int64_t extent : std::span(binding.extents).subspan(1)) {
            extents.push_back(extent == open ? "N" : std::to_string(extent));
        }
        if (binding.example_axis != no_example_axis)
            extents.insert(extents.begin() + binding.example_axis, std::to_string(batch_size));
        throw bad_input(
            "{}: input '{}' is {}, and nothing says what '{}' is; add --shape {}={}, --dim {}=N or --data",
            setup.path.string(), binding.name, binding.declared, symbol_at(binding, axis), binding.name,
            fmt::join(extents, "x"), symbol_at(binding, axis));
    });
}

/// No file states the longest sequence that its model takes, so this asks the model, by bisection. If no
/// length works the fault lies elsewhere, and shows when the step is built.
int64_t longest_token_length(const ModelSetup& setup, const Bindings& bindings, int64_t batch_size,
                             int64_t most) {
    const auto works = [&](int64_t length) {
        try {
            Graph graph;
            const InputShapes shapes = batched(examples_of(with_token_length(bindings, length)), batch_size);
            check_positions(setup.module().call(graph, {shapes}).results());
            return true;
        } catch (const Error&) {
            return false;
        }
    };
    if (works(most)) return most;
    int64_t good = 0;
    for (int64_t bad = most; bad - good > 1;) {
        const int64_t middle = (good + bad) / 2;
        (works(middle) ? good : bad) = middle;
    }
    return good > 0 ? good : most;
}

/// The one batch size that `sizes` ask for, if any.
std::optional<int64_t> requested_batch(const Sizes& sizes, const Bindings& bindings) {
    std::map<int64_t, std::string> flags;
    if (sizes.batch_size) flags.try_emplace(*sizes.batch_size, "--batch-size");
    for (const Binding& binding : bindings) {
        if (const auto shape = sizes.shapes.find(binding.name); shape != sizes.shapes.end()) {
            flags.try_emplace(examples_first(shape->second, binding.example_axis).front(),
                              "--shape " + binding.name);
        }
        if (const auto dim = sizes.dims.find(symbol_at(binding, 0)); dim != sizes.dims.end()) {
            flags.try_emplace(dim->second, "--dim " + dim->first);
        }
    }
    if (flags.empty()) return std::nullopt;
    if (flags.size() == 1) return flags.begin()->first;
    throw bad_input("{} makes the batch {}, but {} makes it {}; give one batch size", flags.begin()->second,
                    flags.begin()->first, flags.rbegin()->second, flags.rbegin()->first);
}

std::optional<int64_t> fixed_batch(const ModelSetup& setup, const Bindings& bindings) {
    const Binding* fixed = nullptr;
    for (const Binding& binding : bindings) {
        if (binding.extents.front() == open) continue;
        if (fixed != nullptr && fixed->extents.front() != binding.extents.front()) {
            throw unsupported(
                "{}: input '{}' is {} but '{}' is {}; export the model with the batch on axis 0 of every "
                "input",
                setup.path.string(), fixed->name, fixed->declared, binding.name, binding.declared);
        }
        fixed = &binding;
    }
    return fixed == nullptr ? std::nullopt : std::optional(fixed->extents.front());
}

void check_shape(const OnnxValue& input, const Extents& shape, const Sizes& sizes) {
    const Shape& declared = input.type->shape;
    const std::string flag = fmt::format("--shape {}={}", input.name, fmt::join(shape, "x"));
    // The batch is judged apart.
    bool fits = shape.size() == declared.size();
    for (size_t axis = 1; fits && axis < shape.size(); ++axis) {
        fits = !provably_differ(declared[axis], shape[axis]);
        const auto dim = sizes.dims.find(format_as(declared[axis]));
        if (dim != sizes.dims.end() && dim->second != shape[axis]) {
            throw bad_input("{} disagrees with --dim {}={}; leave one out", flag, dim->first, dim->second);
        }
    }
    if (!fits)
        throw bad_input("{} does not fit the input, which is {}; give a size for each axis", flag,
                        *input.type);
}

}  // namespace

void check_sizes(const ModelSetup& setup, const Sizes& sizes) {
    Names inputs;
    std::set<std::string> symbols;
    for (const OnnxValue& input : setup.model.graph().inputs) {
        if (!input.type) continue;
        inputs.push_back(input.name);
        for (const Dim& dim : input.type->shape) {
            if (!dim.is_constant()) symbols.insert(format_as(dim));
        }
        if (const auto shape = sizes.shapes.find(input.name); shape != sizes.shapes.end()) {
            check_shape(input, shape->second, sizes);
        }
    }
    for (const auto& [name, shape] : sizes.shapes) {
        if (std::ranges::count(inputs, name) > 0) continue;
        throw bad_input("--shape names '{}', which is no input; {}", name, suggestion(name, inputs));
    }
    for (const auto& [name, size] : sizes.dims) {
        if (symbols.contains(name)) continue;
        throw bad_input("--dim names '{}', which is no open dimension of an input; {}", name,
                        suggestion(name, {symbols.begin(), symbols.end()}));
    }
}

BatchSize choose_batch_size(const ModelSetup& setup, const Sizes& flags, int64_t usual) {
    const Bindings bindings = declared_bindings(setup);
    if (std::ranges::count(bindings, no_example_axis, &Binding::example_axis) > 0)
        return {.examples = flags.parts, .fixed = true, .parts = flags.parts};
    std::optional<int64_t> requested = requested_batch(flags, bindings);
    if (!requested) requested = requested_batch(setup.settings.default_sizes, bindings);

    const std::optional<int64_t> fixed = fixed_batch(setup, bindings);
    if (!fixed) return {.examples = requested.value_or(usual), .parts = flags.parts};
    if (fixed == 0)
        throw bad_input("{} fixes its batch at 0; export it with a dynamic batch", setup.path.string());
    if (fixed == 1 && requested != flags.parts)
        return {.examples = requested.value_or(usual), .widened = true, .parts = flags.parts};
    const int64_t whole = checked_multiply(*fixed, flags.parts);
    if (requested && requested != whole) {
        throw unsupported(
            "{} fixes its batch at {}, so it cannot take {}; use --batch-size {}, or export it with a "
            "dynamic batch",
            setup.path.string(), *fixed, divide_up(*requested, flags.parts), whole);
    }
    return {.examples = whole, .fixed = true, .parts = flags.parts};
}

std::vector<FieldSpec> open_examples(const ModelSetup& setup, const Sizes& flags) {
    Bindings bindings = declared_bindings(setup);
    bind_sizes(flags, bindings);
    return examples_of(bindings);
}

std::vector<FieldSpec> default_examples(const ModelSetup& setup, const Sizes& flags, int64_t batch_size,
                                        const Log& log) {
    Bindings bindings = declared_bindings(setup);
    for (const Sizes* sizes : {&flags, &setup.settings.default_sizes}) {
        bind_sizes(*sizes, bindings);
        // Some exporters name the length anew for each input.
        const auto known = std::ranges::find_if(bindings, [](const Binding& binding) {
            return holds_tokens(binding) && binding.extents[1] != open;
        });
        if (known != bindings.end()) bindings = with_token_length(bindings, known->extents[1]);
    }
    check_all_bound(setup, with_token_length(bindings, default_token_length), batch_size);

    if (const auto tokens = std::ranges::find_if(bindings, holds_tokens);
        tokens != bindings.end() && tokens->extents[1] == open) {
        const int64_t length = longest_token_length(setup, bindings, batch_size, default_token_length);
        log.note(fmt::format("'{}' is taken to be {} tokens long{}; --dim {}=N sets another length",
                             tokens->name, length, length < default_token_length ? ", the model's limit" : "",
                             symbol_at(*tokens, 1)));
        bindings = with_token_length(bindings, length);
    }
    return examples_of(bindings);
}

int64_t token_limit(const ModelSetup& setup, const Sizes& flags, int64_t enough) {
    Bindings bindings = declared_bindings(setup);
    bind_sizes(flags, bindings);
    const int64_t length =
        longest_token_length(setup, bindings, fixed_batch(setup, bindings).value_or(1), enough);
    return length < enough ? length : 0;
}

InputShapes batched(std::span<const FieldSpec> examples, int64_t batch_size) {
    InputShapes shapes;
    for (const FieldSpec& example : examples) {
        Extents extents = example.shape;
        extents.insert(extents.begin(), batch_size);
        shapes[example.name] = to_shape(extents);
    }
    return shapes;
}

InputShapes with_one_batch_symbol(const OnnxGraph& graph) {
    Shape batches;
    for (const auto& [name, type] : graph.inputs) {
        if (type && !type->shape.empty() && !type->shape.front().is_constant())
            batches.push_back(type->shape.front());
    }
    InputShapes shapes;
    for (const auto& [name, type] : graph.inputs) {
        if (!type) continue;
        for (Dim& dim : shapes[name] = type->shape) {
            if (std::ranges::count(batches, dim) > 0) dim = batches.front();
        }
    }
    return shapes;
}

}  // namespace ortrain
