#include "grad/gradient_check.h"

#include <cmath>
#include <numeric>
#include <random>

#include "autodiff/gradients.h"
#include "inputs/examples.h"
#include "inputs/reading.h"
#include "ops/ops.h"
#include "ops/scan.h"
#include "program/lower.h"
#include "runtime/evaluate.h"
#include "runtime/executor.h"
#include "tasks/backward.h"
#include "transform/widen.h"

namespace ortrain {
namespace {

/// Tried in turn: a shorter step clears a nearby kink, and a longer one the rounding of the loss.
constexpr std::array step_lengths{1e-5, 1e-7, 1e-3};

/// Then these, for a loss that is steep, as a logarithm is near zero. Each must change the loss by a share
/// that stands out from its rounding.
constexpr std::array short_step_lengths{1e-9, 1e-10, 1e-11};
constexpr double least_loss_change = 1e-10;

/// Slopes below this share of the loss are near its rounding, and their error counts as absolute.
constexpr double smallest_slope = 1e-4;

/// How far the check moves from the stored weights, whose zeros and ties may sit exactly on a kink.
constexpr double jitter = 1e-4;

using Random = std::mt19937_64;
using Vector = std::vector<double>;

double dot(std::span<const double> a, std::span<const double> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector noise(int64_t size, Random& random) {
    Vector values(size);
    for (double& value : values) value = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
    return values;
}

/// start + length * direction
Tensor moved(const Tensor& start, double length, const Vector& direction) {
    Tensor end(DType::F64, start.shape());
    std::ranges::transform(start.elements<double>(), direction, end.elements<double>().begin(),
                           [&](double from, double along) { return from + length * along; });
    return end;
}

/// Half along the gradient, which shows a wrong scale, and half at random, which shows what it lacks.
Vector direction_for(std::span<const double> gradient, Random& random) {
    Vector direction = noise(std::ssize(gradient), random);
    const double gradient_length = std::sqrt(dot(gradient, gradient));
    const double noise_length = std::copysign(std::sqrt(dot(direction, direction)), dot(direction, gradient));
    for (size_t i = 0; i < direction.size(); ++i) {
        direction[i] =
            direction[i] / noise_length + (gradient_length > 0 ? gradient[i] / gradient_length : 0);
    }
    return direction;
}

/// The loss as a function of its sources, compiled once.
class LossFunction {
public:
    LossFunction(Value loss, Feeds point)
        : point_(std::move(point)),
          computation_(computation_of(loss)),
          executable_(computation_, open_provider({.name = "reference"})),
          arena_(*executable_.provider(), executable_.plan().arena_bytes, executable_.plan().alignment),
          executor_(executable_, arena_) {
        executor_.initialize_state(computation_.state);
        for (const Value parameter : computation_.state) {
            if (const auto set = point_.find(label_of(parameter)); set != point_.end()) {
                executor_.write(set->first, set->second);
            }
        }
        write_inputs();
        at_point_ = run();
    }

    double at_point() const { return at_point_; }

    /// At the point, but with another value for one source.
    double operator()(const std::string& name, const Tensor& value) {
        if (!reads(name)) return at_point_;
        write_inputs();
        executor_.write(name, value);
        const double loss = run();
        executor_.write(name, point_.at(name));
        return loss;
    }

    const Tensor& point(const std::string& name) const { return point_.at(name); }

private:
    static Computation computation_of(Value loss) {
        Computation computation{.outputs = {{"loss", loss}}};
        for (const Node* node : nodes_behind({&loss, 1})) {
            if (node->as<op::Input>()) computation.inputs.push_back(node->output());
            if (node->as<op::Parameter>()) computation.state.push_back(node->output());
        }
        return computation;
    }

    bool reads(const std::string& name) const {
        return executor_.has_input(name) || std::ranges::count(computation_.state, name, label_of) > 0;
    }

    void write_inputs() {
        for (const Value input : computation_.inputs)
            executor_.write(label_of(input), point_.at(label_of(input)));
        if (executor_.has_input(random_key_port)) executor_.write(random_key_port, Tensor(DType::I64, {2}));
    }

    double run() {
        executor_.run();
        return executor_.read_output("loss").number();
    }

    Feeds point_;
    Computation computation_;
    Executable executable_;
    Arena arena_;
    Executor executor_;
    double at_point_ = 0;
};

Examples examples_for(const TaskPtr& given, const GradientCheckOptions& options, const Log& log) {
    const Task& task = *given;
    Sizes sizes = options.sizes;
    check_sizes(task, sizes);
    // A function that is checked as written keeps the batch that its model fixes.
    const bool as_written = task.has_no_loss() && choose_batch_size(task, sizes).widened;
    sizes.batch_size = as_written ? 1 : choose_batch_size(task, sizes, gradient_check_batch_size).examples;
    if (options.data.empty()) return Examples::synthetic(given, sizes, log);
    if (task.has_no_loss())
        throw bad_input("with --loss none the check draws its own inputs; leave out --data");
    Examples examples =
        ExampleReader(given, sizes, options.format).read(options.data, DataUse::Training, log);
    examples.check_remainder({});
    return examples;
}

/// Without a loss, the function whose gradients those of the targets are.
Value scalar_of(const Objective& objective) {
    if (objective.loss) return objective.loss;
    Value total;
    for (const Head& head : objective.heads) {
        const Value part = sum_all(cast(head.output, DType::F64) * cast(head.labels, DType::F64));
        total = total ? total + part : part;
    }
    return total;
}

Feeds first_batch(const Examples& examples, Inputs inputs, uint64_t seed) {
    Feeds feeds;
    for (const Value input : inputs) {
        Tensor batch = synthetic_tensor(input, examples.ranges, seed);
        if (!examples.is_synthetic()) {
            const std::span rows = std::span(examples.rows).first(examples.batch_sizes().front());
            examples.field_for(input).gather({rows}, batch.bytes());
        }
        feeds[label_of(input)] = is_float(batch.dtype()) ? batch.cast(DType::F64) : batch;
    }
    return feeds;
}

/// The trained parameters and the `wrt` inputs that the loss reads.
Values checked_sources(Value loss, const Task& task) {
    Values sources;
    for (const Node* node : nodes_behind({&loss, 1})) {
        const Value value = node->output();
        const bool trained = node->as<op::Parameter>() && task.trained.contains(label_of(value));
        const bool asked =
            node->as<op::Input>() && std::ranges::count(task.settings.wrt, label_of(value)) > 0;
        if (trained || asked) sources.push_back(value);
    }
    return sources;
}

SlopeCheck check_slope(LossFunction& loss, const std::string& name, std::span<const double> gradient,
                       double tolerance, Random& random) {
    const Vector direction = direction_for(gradient, random);
    const double slope = dot(gradient, direction);
    const double size = std::max(std::abs(loss.at_point()), 1.0);
    Vector lengths(step_lengths.begin(), step_lengths.end());
    std::ranges::copy_if(short_step_lengths, back_inserter(lengths),
                         [&](double length) { return length * std::abs(slope) >= least_loss_change * size; });
    std::optional<SlopeCheck> best;
    for (const double length : lengths) {
        const double above = loss(name, moved(loss.point(name), length, direction));
        const double below = loss(name, moved(loss.point(name), -length, direction));
        const double measured = (above - below) / (2 * length);
        const double error = std::abs(slope - measured) /
                             std::max({std::abs(slope), std::abs(measured), smallest_slope * size});
        if (!best || error < best->error || std::isnan(best->error)) {
            best = {name, slope, measured, error, error <= tolerance};
        }
        if (best->passed) break;
    }
    return *best;
}

Value unrolled(Value loss) {
    return expand_unless({&loss, 1}, [](const Node& node) { return !node.as<op::Scan>(); }).front();
}

/// The loss with some of its values made constants, as they are at the point.
Value with_held(const Values& held, Value loss, const Feeds& point) {
    if (held.empty()) return loss;
    const std::vector<Tensor> values = evaluate(held, point);
    std::unordered_map<Value, Value> constants;
    for (size_t i = 0; i < held.size(); ++i) constants.emplace(held[i], constant(loss.graph(), values[i]));
    return substitute({&loss, 1}, constants).front();
}

/// `x - stop_gradient(x)`, by which a quantizer passes its gradient straight through.
bool is_straight_through(const Node& node) {
    return is_pointwise(node.output(), ScalarOp::Sub) && made_by<op::StopGradient>(node.input(1)) &&
           node.input(1).node().input() == node.input(0);
}

/// A quantizer is a staircase, and its gradient is by design that of a ramp through the point. This is the
/// loss with each quantizer's rounding held as it is at the point, which leaves that ramp. No
/// value where it has no quantizer.
Value with_rounding_held(Value loss, const Feeds& point, const Log& log) {
    const Values whole{unrolled(loss)};
    const std::vector<const Node*> nodes = nodes_behind(whole);
    std::set<std::string> quantizers;
    for (const Node* node : nodes) {
        if (is_straight_through(*node)) quantizers.insert(node->origin->name);
    }
    if (quantizers.empty()) return {};
    log.note("gradients pass straight through quantizers, so their rounding is held as it is at the point");

    Values held;
    for (const Node* node : nodes) {
        const Value value = node->output();
        const bool rounds = is_pointwise(value, ScalarOp::Round) ||
                            (is_pointwise(value, ScalarOp::Cast) && !is_float(value.dtype()));
        if (quantizers.contains(node->origin->name) && (rounds || node->as<op::StopGradient>()))
            held.push_back(value);
    }
    return with_held(held, whole.front(), point);
}

/// The loss with what its own formula takes for constants, such as a detector's assignment, held as it is at
/// the point.
Value with_targets_held(Value loss, const Feeds& point) {
    Values held;
    for (const Node* node : nodes_behind({&loss, 1})) {
        if (node->as<op::StopGradient>() && node->origin->name == "loss") held.push_back(node->output());
    }
    return with_held(held, loss, point);
}

}  // namespace

std::vector<SlopeCheck> check_gradients(const TaskPtr& given, const GradientCheckOptions& options,
                                        const std::function<void(const SlopeCheck&)>& on_check,
                                        const Log& log) {
    const Examples examples = examples_for(given, options, log);
    const Task& task = *examples.task;
    Graph graph;
    const Objective objective =
        build_objective(graph, task, examples.options_for(examples.batch_sizes().front(), false));
    for (const std::string& sentence : objective.descriptions()) log.note(sentence);
    warn_of_unreached(differentiate(objective, task, wrt_inputs(objective.forward.inputs, task)), task, log);

    Value loss = in_float64(Values{scalar_of(objective)}).front();
    const Values sources = checked_sources(loss, task);
    if (sources.empty())
        throw bad_input(
            "{}: the loss reads no trained parameter; name one with --train, or an input with --wrt",
            task.path.string());
    Random random(options.seed);
    Feeds point = first_batch(examples, objective.forward.inputs, options.seed);
    for (const Value source : sources) {
        const auto* stored = made_by<op::Parameter>(source);
        const Tensor start = stored != nullptr ? stored->initial : point.at(label_of(source));
        point[label_of(source)] = moved(start, jitter, noise(start.size(), random));
    }

    if (const Value ramp = with_rounding_held(loss, point, log)) {
        // Levels tie with each other and with zero, so this point is on many kinks.
        loss = ramp;
        for (const Value source : sources) {
            Tensor& start = point.at(label_of(source));
            start = moved(start, jitter, noise(start.size(), random));
        }
    }

    Gradients found = gradients(loss, sources);
    for (size_t i = 0; i < sources.size(); ++i) {
        if (!found[i]) found[i] = zeros_like(sources[i]);
    }
    const std::vector<Tensor> slopes = evaluate(found, point);
    LossFunction function(unrolled(with_targets_held(loss, point)), point);
    std::vector<SlopeCheck> checks;
    for (size_t i = 0; i < sources.size(); ++i) {
        checks.push_back(check_slope(function, label_of(sources[i]), slopes[i].elements<double>(),
                                     options.tolerance, random));
        on_check(checks.back());
    }
    return checks;
}

}  // namespace ortrain
