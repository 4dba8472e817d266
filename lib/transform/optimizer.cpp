#include "transform/optimizer.h"

#include "ops/ops.h"
#include "transform/moments.h"

namespace ortrain {
namespace {

/// Where the gradient is that of a table of which few rows were looked up, the node that spreads them over
/// it.
const Node* sparse_rows(Value gradient) {
    const auto* op = made_by<op::Scatter>(gradient);
    const Node& node = gradient.node();
    if (!op || op->combine != Combine::Sum || op->axis != 0 || uniform_number(node.input()) != 0)
        return nullptr;
    return 4 * product(node.input(1).shape()).constant() <= gradient.dim(0).constant() ? &node : nullptr;
}

/// For each lookup, the whole gradient of its row.
Value row_totals(const Node& rows) {
    Graph& graph = *rows.graph;
    const Value indices = flatten(rows.input(1));
    const Value terms = flatten(rows.input(2), 0, rows.input(1).rank());
    const Value nobody = full(graph, {DType::I64, {rows.output().dim(0)}}, 0);
    const Value last =
        gather(scatter(Combine::Replace, nobody, indices, iota(graph, indices.dim(0)), 0), indices, 0);
    return gather(scatter(Combine::Sum, zeros_like(terms), last, terms, 0), last, 0);
}

double decay_of(const Optimizer& optimizer, bool decays) {
    const bool decouples = optimizer.kind == OptimizerKind::AdamW || optimizer.kind == OptimizerKind::Lamb;
    return decays ? optimizer.weight_decay.value_or(decouples ? 0.01 : 0) : 0;
}

DType working_type(Value weights) { return weights.dtype() == DType::F64 ? DType::F64 : DType::F32; }

Value sum_of_products(Value a, Value b) {
    return cast(sum_all(cast(a, working_type(a)) * cast(b, working_type(a))), DType::F64);
}

/// The sum of g * f(g) over the elements g of a gradient.
Value sum_over(Value gradient, Value (*f)(Value)) {
    const Node* rows = sparse_rows(gradient);
    if (!rows) return sum_of_products(gradient, f(gradient));
    return sum_of_products(flatten(rows->input(2), 0, rows->input(1).rank()), f(row_totals(*rows)));
}

Value squared_norm(Value gradient) {
    return sum_over(gradient, [](Value g) { return g; });
}

Value one_norm(Value gradient) {
    return sum_over(gradient, [](Value g) { return sign(g); });
}

/// Zero, or NaN if any element is not finite.
Value poison_in(Value gradient) {
    const Node* rows = sparse_rows(gradient);
    return cast(sum_all((rows ? rows->input(2) : gradient) * 0), DType::F64);
}

/// What all gradients decide together. Any may be no value.
struct Verdict {
    Value factor;   ///< undoes the loss scale, and clips
    Value applies;  ///< false where one overflowed, or the clock forbids it
    GradientSize<Value> size;
};

/// Adds up each of the scalars that `measure` gives for a trainee.
Values sum_measures(std::span<const Trainee> trainees, const SumOverRanks& sum_over_ranks,
                    const std::function<Values(const Trainee&)>& measure) {
    const auto add = [](Values& totals, const Values& parts) {
        totals.resize(parts.size());
        for (size_t i = 0; i < parts.size(); ++i) totals[i] = totals[i] ? totals[i] + parts[i] : parts[i];
    };
    Values totals;
    Values of_shares;
    for (const Trainee& trainee : trainees) add(trainee.is_share ? of_shares : totals, measure(trainee));
    if (!of_shares.empty()) add(totals, sum_over_ranks(of_shares));
    return totals;
}

Verdict judge(const OptimizerClock& clock, std::span<const Trainee> trainees,
              const SumOverRanks& sum_over_ranks) {
    Verdict verdict{.applies = clock.allowed};
    if (!clock.clip_norm && !clock.loss_scale) return verdict;
    Graph& graph = clock.step.graph();
    const OriginScope origin(graph, {clock.clip_norm ? "clipping" : "overflow", Phase::Update});
    const Values totals = sum_measures(trainees, sum_over_ranks, [&](const Trainee& trainee) -> Values {
        if (!clock.clip_norm) return {poison_in(trainee.gradient)};
        const Value slope = one_norm(trainee.gradient);
        const Value zero = scalar(graph, DType::F64, 0);
        return {squared_norm(trainee.gradient), trainee.is_head ? zero : slope,
                trainee.is_head ? slope : zero};
    });

    if (clock.loss_scale) verdict = {1 / clock.loss_scale, equal(totals[0] * 0, 0)};
    if (!clock.clip_norm) return verdict;
    const auto unscaled = [&](Value x) { return clock.loss_scale ? x * (1 / clock.loss_scale) : x; };
    verdict.size = {unscaled(sqrt(totals[0])), unscaled(totals[1]), unscaled(totals[2])};
    verdict.factor = unscaled(min(clock.clip_norm / (verdict.size.norm + 1e-6), 1));
    return verdict;
}

/// The arithmetic on one trainee, or on some of its rows. Whatever is the same for all elements is computed
/// once, in float64, so that the pass over the tensor is as short as it can be.
class WeightStep {
public:
    /// A gradient of no value is zero.
    WeightStep(const Optimizer& optimizer, const OptimizerClock& clock, const Verdict& verdict,
               const Trainee& trainee, Value gradient, Value rows = {})
        : optimizer_(optimizer),
          clock_(clock),
          verdict_(verdict),
          trainee_(trainee),
          rows_(rows),
          dtype_(working_type(trainee.weights)),
          weights_(cast(read(trainee.weights), dtype_)) {
        const OptimizerKind kind = optimizer.kind;
        const bool decouples = kind == OptimizerKind::AdamW || kind == OptimizerKind::Lamb;
        const double decay = decay_of(optimizer, trainee.decays);
        if (gradient) gradient = cast(gradient, dtype_);
        if (gradient && verdict.factor) gradient = gradient * shared([&] { return verdict.factor; });
        if (decay != 0 && !decouples) gradient = plus(decay * weights_, gradient);
        change_ = kind == OptimizerKind::Sgd ? sgd(gradient) : adam(gradient);
        if (decay != 0 && kind == OptimizerKind::Lamb) change_ = change_ + decay * weights_;
        if (kind == OptimizerKind::AdamW) weights_ = decayed(weights_);
    }

    /// For LAMB: those of the weights and of their change.
    Values squared_norms() const {
        return {sum_of_products(weights_, weights_), sum_of_products(change_, change_)};
    }

    /// LAMB moves each tensor by the same share of its length.
    void trust(Value weights_squared, Value change_squared) {
        const Value ratio =
            where((weights_squared > 0) & (change_squared > 0), sqrt(weights_squared / change_squared), 1);
        change_ = change_ * cast(learning_rate() * ratio, dtype_);
    }

    Value weights() const {
        const Value after = change_ ? weights_ - change_ : weights_;
        return if_applied(cast(after, trainee_.weights.dtype()), trainee_.weights);
    }

    /// The trainee's table, with these as the rows that are in use.
    Value in_table(Value rows) const {
        const Value table = trainee_.table;
        if (!table) return rows;
        const Value after = decayed(table);
        const bool may_stay = verdict_.applies && after != table;
        return scatter(Combine::Replace, may_stay ? where(verdict_.applies, after, table) : after,
                       trainee_.rows, rows, 0);
    }

    const std::vector<Computation::Update>& state() const { return state_; }

private:
    static Value plus(Value x, Value perhaps) { return perhaps ? x + perhaps : x; }

    Value learning_rate() const {
        return trainee_.is_head ? clock_.head_learning_rate : clock_.learning_rate;
    }

    Value decayed(Value weights) const {
        const double decay = decay_of(optimizer_, trainee_.decays);
        return decay == 0 ? weights : weights * shared([&] { return 1 - learning_rate() * decay; });
    }

    Value read(Value whole) const { return rows_ ? gather(whole, rows_, 0) : whole; }

    Value if_applied(Value after, Value before) const {
        return verdict_.applies ? where(verdict_.applies, after, read(before)) : after;
    }

    Value sgd(Value gradient) {
        if (const double momentum = optimizer_.momentum.value_or(0); momentum != 0) {
            const Value velocity = running_sum("momentum", momentum, gradient);
            gradient = optimizer_.nesterov ? plus(momentum * velocity, gradient) : velocity;
        }
        return gradient ? gradient * shared([&] { return learning_rate(); }) : gradient;
    }

    Value adam(Value gradient) {
        const auto [beta1, beta2] = optimizer_.betas.value_or(std::pair(0.9, 0.999));
        const bool has_8_bits = optimizer_.bits == 8 && !trainee_.is_table && suits_8_bits(trainee_.weights);
        const auto [mean, root_mean_square] = has_8_bits
                                                  ? moments_in_8_bits(trainee_.name, gradient, {beta1, beta2},
                                                                      clock_.step, verdict_.applies, state_)
                                                  : moments(gradient, beta1, beta2);

        // Multiplying through by the second bias correction moves it out of the pass.
        const auto root = [&] { return sqrt(1 - pow(beta2, clock_.step)); };
        const bool is_lamb = optimizer_.kind == OptimizerKind::Lamb;
        const Value rate = shared(
            [&] { return (is_lamb ? root() : learning_rate() * root()) / (1 - pow(beta1, clock_.step)); });
        const Value epsilon =
            shared([&] { return optimizer_.epsilon.value_or(is_lamb ? 1e-6 : 1e-8) * root(); });
        return rate * mean / (root_mean_square + epsilon);
    }

    AdamMoments moments(Value gradient, double beta1, double beta2) {
        const Value mean = running_sum("exp_avg", beta1, gradient ? (1 - beta1) * gradient : gradient);
        return {mean, sqrt(running_sum("exp_avg_sq", beta2,
                                       gradient ? (1 - beta2) * gradient * gradient : gradient))};
    }

    /// State that shrinks by `keep` and gains `term` in each step.
    Value running_sum(std::string_view role, double keep, Value term) {
        const Value before = ortrain::state(weights_.graph(), fmt::format("{}.{}", trainee_.name, role),
                                            {dtype_, trainee_.weights.shape()});
        const Value after = plus(keep * read(before), term);
        state_.push_back({before, if_applied(after, before)});
        return after;
    }

    /// A scalar that belongs to no one trainee.
    Value shared(const std::function<Value()>& build) const {
        const OriginScope origin(weights_.graph(), {"optimizer", Phase::Update});
        return cast(build(), dtype_);
    }

    const Optimizer& optimizer_;
    const OptimizerClock& clock_;
    const Verdict& verdict_;
    const Trainee& trainee_;
    Value rows_;
    DType dtype_;
    Value weights_;
    Value change_;  ///< to subtract, or no value
    std::vector<Computation::Update> state_;
};

OriginScope origin_of(const Trainee& trainee) {
    return {trainee.weights.graph(), {trainee.name, Phase::Update}};
}

void record(const WeightStep& step, OptimizerStep& all) {
    all.weights.push_back(step.in_table(step.weights()));
    all.state.insert(all.state.end(), step.state().begin(), step.state().end());
}

/// The table's gradient is never made. All rows move as if it were zero, and those used are then replaced.
void record(const WeightStep& unused, const WeightStep& used, Value indices, OptimizerStep& all) {
    const auto merged = [&](Value table, Value rows) {
        return scatter(Combine::Replace, table, indices, rows, 0);
    };
    all.weights.push_back(unused.in_table(merged(unused.weights(), used.weights())));
    for (size_t i = 0; i < used.state().size(); ++i)
        all.state.push_back(
            {unused.state()[i].state, merged(unused.state()[i].value, used.state()[i].value)});
}

/// The norms of all shares cross the ranks together.
void lamb(std::vector<WeightStep> steps, std::span<const Trainee> trainees,
          const SumOverRanks& sum_over_ranks, OptimizerStep& all) {
    Values of_shares;
    for (size_t i = 0; i < steps.size(); ++i) {
        const OriginScope origin = origin_of(trainees[i]);
        if (trainees[i].is_share) std::ranges::copy(steps[i].squared_norms(), std::back_inserter(of_shares));
    }
    if (!of_shares.empty()) of_shares = sum_over_ranks(of_shares);
    for (size_t i = 0, next = 0; i < steps.size(); ++i) {
        const OriginScope origin = origin_of(trainees[i]);
        const Values norms =
            trainees[i].is_share ? Values{of_shares[next], of_shares[next + 1]} : steps[i].squared_norms();
        next += trainees[i].is_share ? 2 : 0;
        steps[i].trust(norms[0], norms[1]);
        record(steps[i], all);
    }
}

bool is_fraction(double x) { return x >= 0 && x < 1; }

}  // namespace

bool Optimizer::ignores_unused_rows(bool decays) const {
    return kind == OptimizerKind::AdamW || (kind != OptimizerKind::Lamb && decay_of(*this, decays) == 0);
}

void Optimizer::check() const {
    if (bits != 32 && bits != 8) throw bad_input("--optimizer-bits is {}; make it 32 or 8", bits);
    if (bits == 8 && kind == OptimizerKind::Sgd)
        throw bad_input("--optimizer-bits 8 is for --optimizer adam, adamw and lamb; leave it out");
    if (kind != OptimizerKind::Sgd && (momentum || nesterov)) {
        throw bad_input("--momentum and --nesterov are for --optimizer sgd; {} takes --betas", kind);
    }
    if (kind == OptimizerKind::Sgd && (betas || epsilon)) {
        throw bad_input("--betas and --eps are for --optimizer adam, adamw and lamb; sgd takes --momentum");
    }
    if (nesterov && momentum.value_or(0) == 0)
        throw bad_input("--nesterov needs a momentum; add --momentum 0.9");
    if (momentum && *momentum < 0) throw bad_input("--momentum is {}; make it 0 or more", *momentum);
    if (weight_decay && *weight_decay < 0) {
        throw bad_input("--weight-decay is {}; make it 0 or more", *weight_decay);
    }
    if (epsilon && *epsilon <= 0) throw bad_input("--eps is {}; make it more than 0", *epsilon);
    if (betas && !(is_fraction(betas->first) && is_fraction(betas->second))) {
        throw bad_input("--betas is {},{}; make each at least 0 and less than 1", betas->first,
                        betas->second);
    }
}

OptimizerStep optimize(const Optimizer& optimizer, const OptimizerClock& clock,
                       std::span<const Trainee> trainees, const SumOverRanks& sum_over_ranks) {
    const Verdict verdict = judge(clock, trainees, sum_over_ranks);
    OptimizerStep all{.applied = verdict.applies, .gradient = verdict.size};
    std::vector<WeightStep> awaiting_norms;
    for (const Trainee& trainee : trainees) {
        const OriginScope origin = origin_of(trainee);
        const auto step = [&](Value gradient, Value rows = {}) {
            return WeightStep(optimizer, clock, verdict, trainee, gradient, rows);
        };
        if (optimizer.kind == OptimizerKind::Lamb) {
            awaiting_norms.push_back(step(trainee.gradient));
        } else if (const Node* rows = sparse_rows(trainee.gradient)) {
            const Value indices = flatten(rows->input(1));
            const WeightStep used = step(row_totals(*rows), indices);
            record(step({}), used, indices, all);
        } else {
            record(step(trainee.gradient), all);
        }
    }
    lamb(std::move(awaiting_norms), trainees, sum_over_ranks, all);
    return all;
}

Value add_gradient(Value total, Value gradient) {
    const Node* rows = sparse_rows(gradient);
    if (!rows) return total + cast(gradient, total.dtype());
    return scatter(Combine::Sum, total, rows->input(1), cast(rows->input(2), total.dtype()), 0);
}

}  // namespace ortrain
