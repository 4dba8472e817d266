// RNN, GRU and LSTM. Each direction is a Scan, with the inputs of all its steps projected beforehand.

#include <algorithm>
#include <array>

#include "base/glob.h"
#include "onnx/operators/levels.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"
#include "ops/scan.h"

namespace ortrain {
namespace {

using Activation = std::function<Value(Value)>;

struct NamedActivation {
    std::string_view name;
    Value (*function)(Value x, double alpha, double beta);
    std::optional<double> alpha;  ///< the default, where it takes one
    std::optional<double> beta;
};

constexpr auto named_activations = std::to_array<NamedActivation>({
    {"Relu", [](Value x, double, double) { return relu(x); }},
    {"Tanh", [](Value x, double, double) { return tanh(x); }},
    {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"Softsign", [](Value x, double, double) { return x / (1 + abs(x)); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"LeakyRelu", [](Value x, double a, double) { return where(x > 0, x, a * x); }, 0.01},
    {"ThresholdedRelu", [](Value x, double a, double) { return where(x > a, x, 0); }, 1},
    {"Elu", [](Value x, double a, double) { return where(x > 0, x, a * expm1(where(x > 0, 0, x))); }, 1},
    {"Affine", [](Value x, double a, double b) { return a * x + b; }, 1, 0},
    {"ScaledTanh", [](Value x, double a, double b) { return a * tanh(b * x); }, 1, 1},
    {"HardSigmoid", [](Value x, double a, double b) { return clip(a * x + b, 0, 1); }, 0.2, 0.5},
});

const NamedActivation& find_activation(std::string_view name) {
    for (const NamedActivation& known : named_activations) {
        if (equal_ignoring_case(known.name, name)) return known;
    }
    throw unsupported("ortrain does not implement the activation '{}'", name);
}

/// The activations of every direction in a row. Each that takes an alpha or a beta takes the next one given.
std::vector<Activation> read_activations(Call& call, const std::vector<std::string>& usual, int directions) {
    std::vector<std::string> names;
    for (int i = 0; i < directions; ++i) names.insert(names.end(), usual.begin(), usual.end());
    const size_t needed = names.size();
    names = call.texts("activations", names);
    require(names.size() >= needed, "it needs {} activations, and names {}", needed, names.size());

    std::vector<double> alphas = call.numbers("activation_alpha", {});
    std::vector<double> betas = call.numbers("activation_beta", {});
    const auto take = [](std::vector<double>& given, std::optional<double> fallback) {
        if (!fallback || given.empty()) return fallback.value_or(0);
        const double first = given.front();
        given.erase(given.begin());
        return first;
    };
    std::vector<Activation> activations;
    for (const std::string& name : names) {
        const NamedActivation& named = find_activation(name);
        activations.emplace_back([&named, alpha = take(alphas, named.alpha), beta = take(betas, named.beta)](
                                     Value x) { return named.function(x, alpha, beta); });
    }
    return activations;
}

/// One direction's parameters. Along their last axis lie the gates, side by side.
struct Cell {
    int direction = 0;
    Dim hidden;
    Value recurrence;  ///< [hidden, gates * hidden]
    Value recurrence_bias;
    std::span<const Activation> activations;
    std::optional<double> clip_at;
    bool quantizes = false;

    /// What a matmul reads of an input or a state.
    Value factor(Value x) const { return quantizes ? DynamicLevels(x).dequantized() : x; }

    Value gates(Value x, int first, int count = 1) const {
        return slice(x, -1, hidden * first, hidden * count);
    }

    Value activate(int which, Value x) const {
        return activations[which](clip_at ? clip(x, -*clip_at, *clip_at) : x);
    }
};

/// The next states, the hidden one first, from the last and from the projected input.
using Step = Values (*)(Call& call, const Cell& cell, Value x, const Values& states);

struct Architecture {
    int gates = 1;
    int states = 1;
    std::vector<std::string> activations;
    Step step = nullptr;
    bool adds_recurrence_bias = false;  ///< in its step. Otherwise the projection holds both biases
    bool quantizes = false;
};

Values plain_step(Call&, const Cell& cell, Value x, const Values& states) {
    return {cell.activate(0, x + matmul(states[0], cell.recurrence))};
}

Values gru_step(Call& call, const Cell& cell, Value x, const Values& states) {
    const Value h = states[0];
    const bool resets_last = call.flag("linear_before_reset");
    const Value from_h = resets_last ? matmul(h, cell.recurrence) + cell.recurrence_bias
                                     : matmul(h, cell.gates(cell.recurrence, 0, 2));
    const auto gate = [&](int index) {
        return cell.activate(0, cell.gates(x, index) + cell.gates(from_h, index));
    };
    const Value recalled =
        resets_last ? gate(1) * cell.gates(from_h, 2) : matmul(gate(1) * h, cell.gates(cell.recurrence, 2));
    const Value candidate = cell.activate(1, cell.gates(x, 2) + recalled);
    return {candidate + gate(0) * (h - candidate)};
}

Values lstm_step(Call& call, const Cell& cell, Value x, const Values& states) {
    const Value sums = x + matmul(cell.factor(states[0]), cell.recurrence);
    const auto gate = [&](int index, Value memory) {
        const Value sum = cell.gates(sums, index);
        if (!call.has_input(7)) return cell.activate(0, sum);
        const Value peepholes = slice(call.input_of_rank(7, 2), 0, cell.direction, 1);
        return cell.activate(0, sum + cell.gates(peepholes, index) * memory);
    };
    const Value admit = gate(0, states[1]);
    const Value keep = call.flag("input_forget") ? 1 - admit : gate(2, states[1]);
    const Value memory = keep * states[1] + admit * cell.activate(1, cell.gates(sums, 3));
    // As in onnxruntime, the memory is never clipped.
    return {gate(1, memory) * cell.activations[2](memory), memory};
}

/// A node's inputs, checked, and with time as the first axis.
class Layer {
public:
    Layer(Call& call, Architecture architecture)
        : call_(call),
          architecture_(std::move(architecture)),
          batch_first_(call.flag("layout")),
          direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
          directions_(direction_ == "bidirectional" ? 2 : 1),
          activations_(read_activations(call, architecture_.activations, directions_)),
          hidden_(call.has("hidden_size") ? call.integer("hidden_size") : call.input_of_rank(2, 3).dim(2)),
          x_(swap_if_batch_first(call.input_of_rank(0, 3))) {
        if (!call.has_input(4)) return;
        const Value lengths = cast(checked_input(4, {x_.dim(1)}), DType::I64);
        active_ = positions(call.graph(), x_.shape(), 0) < unsqueeze(lengths, {1});
        x_ = where(active_, x_, 0);
    }

    Values outputs() {
        std::vector<Values> parts(1 + architecture_.states);
        for (int direction = 0; direction < directions_; ++direction) {
            const Scanned results = run(direction);
            parts[0].push_back(results.sequences[0]);
            for (int i = 0; i < architecture_.states; ++i) parts[1 + i].push_back(results.states[i]);
        }
        const Value y = stack(parts[0], 1);
        Values stacked{batch_first_ ? move_axis(y, 2, 0) : y};
        for (size_t i = 1; i < parts.size(); ++i) stacked.push_back(swap_if_batch_first(stack(parts[i], 0)));
        return stacked;
    }

private:
    Value swap_if_batch_first(Value x) const { return batch_first_ ? swap_axes(x, 0, 1) : x; }
    static Value of_direction(Value x, int direction) { return squeeze(slice(x, 0, direction, 1), {0}); }

    /// Zeros, where it is left out.
    Value checked_input(int index, const Shape& shape) const {
        if (!call_.has_input(index)) return full(call_.graph(), {x_.dtype(), shape}, 0);
        const Value x = call_.input(index);
        require(may_be_equal(x.shape(), shape), "input {} must have the shape {}", index,
                format_shape(shape));
        return reshape(x, shape);
    }

    Value initial_state(int index, int direction) const {
        Shape shape{directions_, x_.dim(1), hidden_};
        if (batch_first_) std::swap(shape[0], shape[1]);
        return of_direction(swap_if_batch_first(checked_input(5 + index, shape)), direction);
    }

    Scanned run(int direction) const {
        require(call_.has_input(1) && call_.has_input(2), "its weights are missing");
        const Dim width = hidden_ * architecture_.gates;
        const Value weights = of_direction(checked_input(1, {directions_, width, x_.dim(2)}), direction);
        const Value recurrence = of_direction(checked_input(2, {directions_, width, hidden_}), direction);
        const Value biases = of_direction(checked_input(3, {directions_, width * 2}), direction);
        const size_t count = architecture_.activations.size();
        Cell cell{direction, hidden_, matrix_transpose(recurrence), slice(biases, 0, width, width),
                  std::span(activations_).subspan(direction * count, count)};
        if (call_.has("clip")) cell.clip_at = call_.number("clip");
        cell.quantizes = architecture_.quantizes;

        Scanned inputs;
        for (int i = 0; i < architecture_.states; ++i) inputs.states.push_back(initial_state(i, direction));
        Value bias = slice(biases, 0, 0, width);
        if (!architecture_.adds_recurrence_bias) bias = bias + cell.recurrence_bias;
        inputs.sequences = {matmul(cell.factor(x_), matrix_transpose(weights)) + bias};
        if (active_) inputs.sequences.push_back(active_);
        return scan(inputs, direction_ == "reverse" || direction == 1,
                    [&](const Scanned& given) { return advance(cell, given); });
    }

    /// Beyond an example's length its states stand still, and its output is zero.
    Scanned advance(const Cell& cell, const Scanned& given) const {
        Values next = architecture_.step(call_, cell, given.sequences[0], given.states);
        if (!active_) return {next, {next[0]}};
        const Value active = given.sequences[1];
        const Value y = where(active, next[0], 0);
        for (size_t i = 0; i < next.size(); ++i) next[i] = where(active, next[i], given.states[i]);
        return {next, {y}};
    }

    Call& call_;
    Architecture architecture_;
    bool batch_first_;
    std::string_view direction_;
    int directions_;
    std::vector<Activation> activations_;
    Dim hidden_;
    Value x_;
    Value active_;  // [time, batch, 1], where there are sequence_lens
};

Values rnn(Call& call) { return Layer(call, {1, 1, {"Tanh"}, plain_step}).outputs(); }

template <bool quantizes = false>
Values lstm(Call& call) {
    return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, false, quantizes}).outputs();
}

/// Its weights are transposed, with a scale and a zero point for each direction or for each of its columns.
Values quantized_lstm(Call& call) {
    const auto weights = [&](int index, int scale) {
        const auto by_column = [&](int input) {
            const Value numbers = cast(call.input(input), DType::F32);
            return unsqueeze(numbers, numbers.rank() == 1 ? Axes{1, 2} : Axes{1});
        };
        const Value codes = cast(call.input_of_rank(index, 3), DType::F32);
        return matrix_transpose((codes - by_column(scale + 1)) * by_column(scale));
    };
    Items inputs{call.input(), weights(1, 8), weights(2, 10)};
    for (int index = 3; index < 8; ++index) inputs.push_back(call.item(index));
    Call plain(call.node(), inputs, {}, call.surroundings());
    Values outputs = lstm<true>(plain);
    plain.check_all_read();
    for (const auto& [name, value] : call.node().attributes) call.ignore(name);
    return outputs;
}

Values gru(Call& call) {
    return Layer(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step, call.flag("linear_before_reset")}).outputs();
}

}  // namespace

OperatorTable recurrent_operators() {
    return {{"RNN", rnn},
            {"GRU", gru},
            {"LSTM", lstm<>},
            {"DynamicQuantizeLSTM", quantized_lstm, Differentiable::Yes, "com.microsoft"}};
}

}  // namespace ortrain
