// If, Scan and Loop.

#include "onnx/operators/table.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

Value tensor_of(const Item& item) {
    if (const auto* value = std::get_if<Value>(&item)) return *value;
    throw unsupported("its subgraph gives a sequence or an empty optional, where only a tensor can be taken");
}

Values tensors_of(std::span<const Item> items) {
    Values tensors;
    for (const Item& item : items) tensors.push_back(tensor_of(item));
    return tensors;
}

Value as_condition(Value x) {
    require(x.dtype() == DType::Bool, "a condition must be bool, not {}", x.dtype());
    return reshape(x, {});
}

std::optional<bool> known_truth(Call& call, Value condition) {
    const auto dims = as_dims(as_condition(condition), call.options().evaluate);
    if (!dims || !dims->front().is_constant()) return {};
    return dims->front() != 0;
}

/// A branch that always runs, though its results count only where it is `taken`. Elsewhere its gradient may
/// be NaN, so that is cut off from everything that the branch reads.
Values guarded_branch(Call& call, const OnnxGraph& branch, Value taken) {
    const auto guard = [&](Value x) {
        return is_float(x.dtype()) && depends_on_data(x) ? where(taken, x, stop_gradient(x)) : x;
    };
    return tensors_of(call.surroundings().import_subgraph(branch, {}, guard));
}

Items choose(Call& call) {
    const OnnxGraph& then_branch = call.subgraph("then_branch");
    const OnnxGraph& else_branch = call.subgraph("else_branch");
    const Value condition = as_condition(call.input());
    if (const auto truth = known_truth(call, condition)) {
        return call.surroundings().import_subgraph(*truth ? then_branch : else_branch, {});
    }
    const Values yes = guarded_branch(call, then_branch, condition);
    const Values no = guarded_branch(call, else_branch, logical_not(condition));
    require(yes.size() == no.size(), "its branches have {} and {} outputs", yes.size(), no.size());
    Items outputs;
    for (size_t i = 0; i < yes.size(); ++i) {
        if (yes[i].type() != no[i].type()) {
            throw unsupported("its branches give {} and {}, so {}", yes[i].type(), no[i].type(),
                              depends_on_data(condition) ? "a shape would depend on the data"
                                                         : "the size that it tests has to be fixed");
        }
        outputs.emplace_back(where(condition, yes[i], no[i]));
    }
    return outputs;
}

Scanned split_at(const Values& values, size_t states) {
    return {{values.begin(), values.begin() + states}, {values.begin() + states, values.end()}};
}

Values in_a_row(Scanned scanned) {
    scanned.states.insert(scanned.states.end(), scanned.sequences.begin(), scanned.sequences.end());
    return std::move(scanned.states);
}

/// An attribute with an entry for each sequence, zeros by default.
Extents per_sequence(Call& call, std::string_view name, size_t count) {
    Extents entries = call.integers(name, Extents(count, 0));
    require(entries.size() == count, "the attribute '{}' must have {} entries", name, count);
    return entries;
}

Scanned run_body(Call& call, const Scanned& step) {
    const Values given = in_a_row(step);
    const Items results =
        call.surroundings().import_subgraph(call.subgraph("body"), {given.begin(), given.end()});
    require(results.size() >= step.states.size(), "its body must give each of the {} states",
            step.states.size());
    return split_at(tensors_of(results), step.states.size());
}

/// Scans the first axes. The loop runs the way that its first input is read, and other sequences are flipped
/// to suit.
Scanned scan_body(Call& call, Scanned inputs, const Extents& input_directions) {
    const bool reverse = input_directions[0] != 0;
    const auto align = [&](Values& sequences, const Extents& directions) {
        for (size_t i = 0; i < sequences.size(); ++i) {
            if ((directions[i] != 0) != reverse) sequences[i] = flip(sequences[i], 0);
        }
    };
    align(inputs.sequences, input_directions);
    Scanned outputs = scan(inputs, reverse, [&](const Scanned& step) { return run_body(call, step); });
    align(outputs.sequences, per_sequence(call, "scan_output_directions", outputs.sequences.size()));
    return outputs;
}

/// Only the first `length` elements count. Beyond them the states stand still, and the results are zeros.
Scanned scan_prefix(Call& call, Scanned inputs, const Extents& directions, Value length) {
    const Value time = iota(call.graph(), inputs.sequences[0].dim(0));
    const Value active = time < length;
    for (size_t i = 0; i < directions.size(); ++i) {
        // The padding is never read, since a NaN in it would reach the gradients.
        const Value index = where(active, directions[i] != 0 ? length - 1 - time : time, 0);
        inputs.sequences[i] = gather(inputs.sequences[i], index, 0);
    }
    inputs.sequences.push_back(active);
    return scan(inputs, false, [&](Scanned step) {
        const Value counts = step.sequences.back();
        step.sequences.pop_back();
        Scanned next = run_body(call, step);
        for (size_t i = 0; i < next.states.size(); ++i)
            next.states[i] = where(counts, next.states[i], step.states[i]);
        for (Value& element : next.sequences) element = where(counts, element, 0);
        return next;
    });
}

Scanned scan_inputs(Call& call, int first) {
    Values inputs;
    for (int i = first; i < call.input_count(); ++i) inputs.push_back(call.input(i));
    const int64_t sequences = call.integer("num_scan_inputs");
    require(sequences >= 1 && sequences <= std::ssize(inputs), "'num_scan_inputs' is {}, with {} inputs",
            sequences, inputs.size());
    return split_at(inputs, inputs.size() - sequences);
}

/// In opset 8 everything has a batch axis in front: a scan of scans.
Values scan_each_of_batch(Call& call) {
    const Scanned inputs = scan_inputs(call, 1);
    const Extents directions = per_sequence(call, "directions", inputs.sequences.size());
    Values batch = in_a_row(inputs);
    if (call.has_input(0)) batch.push_back(call.input_of_rank(0, 1));
    const auto scan_one = [&](const Scanned& example) -> Scanned {
        Scanned own = split_at(example.sequences, inputs.states.size());
        if (!call.has_input(0)) return {{}, in_a_row(scan_body(call, own, directions))};
        own.sequences.pop_back();
        return {{}, in_a_row(scan_prefix(call, own, directions, example.sequences.back()))};
    };
    return scan({{}, batch}, false, scan_one).sequences;
}

Values scan_along_axes(Call& call) {
    if (call.opset() < 9) return scan_each_of_batch(call);
    Scanned inputs = scan_inputs(call, 0);
    const size_t count = inputs.sequences.size();
    const Extents input_axes = per_sequence(call, "scan_input_axes", count);
    for (size_t i = 0; i < count; ++i) {
        Value& x = inputs.sequences[i];
        x = move_axis(x, normalize_axis(input_axes[i], x.rank()), 0);
    }
    Scanned outputs = scan_body(call, inputs, per_sequence(call, "scan_input_directions", count));
    const Extents output_axes = per_sequence(call, "scan_output_axes", outputs.sequences.size());
    for (size_t i = 0; i < output_axes.size(); ++i) {
        Value& y = outputs.sequences[i];
        y = move_axis(y, 0, normalize_axis(output_axes[i], y.rank()));
    }
    return in_a_row(outputs);
}

Sequence extended(const Sequence& sequence, Value rows) {
    const Value earlier = sequence.rows();
    return {.stacked = earlier ? concat({earlier, rows}, 0) : rows, .grown_from = sequence.grown_from};
}

/// ONNX's Loop, whose body takes the iteration's number and a condition in front of its states, and gives a
/// condition in front of its results.
class Loop {
public:
    explicit Loop(Call& call) : call_(call), body_(call.subgraph("body")) {
        for (int i = 2; i < call.input_count(); ++i) states_.push_back(call.item(i));
        require(body_.outputs.size() > states_.size(), "its body must give a condition and every state");
    }

    Items outputs() {
        const Dim limit = call_.has_input(0) ? max(call_.input_dim(0), 0) : Dim(most_unrolled_steps + 1);
        const bool starts = !call_.has_input(1) || holds(call_.input(1));
        if (starts && !limit.is_constant()) return as_scan(limit);
        if (const auto rolled = starts && call_.has_input(0) ? try_as_scan(limit) : std::nullopt)
            return *rolled;
        if (starts && !call_.has_input(1) && limit.constant() > most_unrolled_steps)
            throw unsupported("it has over {} steps, which is the most that can be planned",
                              most_unrolled_steps);
        return unrolled(starts ? limit.constant() : 0);
    }

private:
    bool holds(Value condition) {
        if (const auto truth = known_truth(call_, condition)) return *truth;
        throw unsupported("its trip count must be known from shapes, but its condition depends on {}",
                          depends_on_data(condition) ? "the data" : "a size that is not fixed");
    }

    /// The states and the elements after one iteration. `goes_on` says whether another may follow.
    Items step(Value number, Items states, bool& goes_on) {
        states.insert(states.begin(), {number, scalar(call_.graph(), DType::Bool, 1)});
        Items results = call_.surroundings().import_subgraph(body_, states);
        goes_on = !call_.has_input(1) || holds(tensor_of(results[0]));
        results.erase(results.begin());
        return results;
    }

    /// What one step appended to the sequence that it was handed, along a first axis.
    static Value appended(const Item& result, const Sequence& handed, const Dim& trips) {
        const auto* grown = std::get_if<Sequence>(&result);
        if (grown != nullptr && grown->grown_from == &handed && grown->rows()) return grown->rows();
        throw unsupported("it does something to a sequence other than append, so {} has to be fixed", trips);
    }

    /// Tensors are the Scan's states. What each step appends to a sequence is collected, as its elements are.
    Scanned scan_step(const Scanned& given, const Dim& trips) {
        Items states;
        auto next = given.states.begin();
        for (const Item& state : states_) {
            const auto* sequence = std::get_if<Sequence>(&state);
            states.push_back(sequence != nullptr ? Item(Sequence{.grown_from = sequence}) : *next++);
        }
        bool goes_on = true;
        const Items results = step(given.sequences[0], states, goes_on);
        if (!goes_on) throw unsupported("it stops after one iteration or none, so {} has to be fixed", trips);

        Scanned scanned;
        for (size_t i = 0; i < results.size(); ++i) {
            if (i >= states_.size()) {
                scanned.sequences.push_back(tensor_of(results[i]));
            } else if (const auto* sequence = std::get_if<Sequence>(&states_[i])) {
                scanned.sequences.push_back(appended(results[i], *sequence, trips));
            } else {
                scanned.states.push_back(tensor_of(results[i]));
            }
        }
        return scanned;
    }

    Items as_scan(const Dim& trips) {
        Scanned inputs{{}, {iota(call_.graph(), trips)}};
        for (const Item& state : states_) {
            if (!std::holds_alternative<Sequence>(state)) inputs.states.push_back(tensor_of(state));
        }
        const Scanned results =
            scan(inputs, false, [&](const Scanned& given) { return scan_step(given, trips); });

        Items outputs;
        auto last_state = results.states.begin();
        auto collected = results.sequences.begin();
        for (const Item& state : states_) {
            const auto* sequence = std::get_if<Sequence>(&state);
            outputs.push_back(sequence != nullptr ? Item(extended(*sequence, flatten(*collected++, 0, 2)))
                                                  : *last_state++);
        }
        outputs.insert(outputs.end(), collected, results.sequences.end());
        return outputs;
    }

    /// A long loop stays one, unless its iterations have to know their numbers.
    std::optional<Items> try_as_scan(const Dim& trips) {
        constexpr int64_t fewest_trips = 32;
        if (trips.constant() < fewest_trips || trips.constant() > most_unrolled_steps) return std::nullopt;
        try {
            return as_scan(trips);
        } catch (const Error&) {
            return std::nullopt;
        }
    }

    /// Each iteration knows its number, so it may slice by it, and its states may change shape.
    Items unrolled(int64_t limit) {
        const size_t states = states_.size();
        Items outputs = states_;
        std::vector<Values> elements(body_.outputs.size() - 1 - states);
        bool goes_on = true;
        // Even with no trips the body is needed once, for the shapes of its elements.
        for (int64_t number = 0; goes_on && number < std::max<int64_t>(limit, 1); ++number) {
            if (number == most_unrolled_steps) throw unsupported("it has not ended after {} steps", number);
            Items results = step(dim_value(call_.graph(), number), outputs, goes_on);
            for (size_t i = 0; i < elements.size(); ++i)
                elements[i].push_back(tensor_of(results[states + i]));
            results.resize(states);
            if (limit > 0) outputs = std::move(results);
        }
        for (Values& sequence : elements) {
            const Value stacked = stack(std::move(sequence), 0);
            outputs.emplace_back(limit > 0 ? stacked : slice(stacked, 0, 0, 0));
        }
        return outputs;
    }

    Call& call_;
    const OnnxGraph& body_;
    Items states_;
};

}  // namespace

OperatorTable control_flow_operators() {
    return {
        {"If", choose},
        {"Scan", scan_along_axes},
        {"Loop", [](Call& call) { return Loop(call).outputs(); }},
    };
}

}  // namespace ortrain
