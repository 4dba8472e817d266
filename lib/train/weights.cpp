#include "train/weights.h"

#include "formats/elements.h"
#include "ops/sources.h"

namespace ortrain {

std::vector<HeldWeight> held_weights(const ProgramCache& programs) {
    std::map<std::string_view, WeightUse> uses;
    for (const Value value : programs.state()) {
        if (made_by<op::Parameter>(value) && is_float(value.dtype()))
            uses[label_of(value)] = WeightUse::Frozen;
    }
    for (const StepRecipe::Trained& each : programs.recipe().trained)
        uses[label_of(each.parameter)] = WeightUse::Trained;
    std::vector<HeldWeight> held;
    for (const Weight& weight : programs.task().model.weights()) {
        if (const auto use = uses.find(weight.name); use != uses.end())
            held.push_back(
                {&weight, weight.role == Weight::Role::Statistic ? WeightUse::Statistic : use->second});
    }
    return held;
}

Extents shape_of_weight(const ProgramCache& programs, const std::string& name) {
    Names names;
    for (const auto& [weight, use] : held_weights(programs)) {
        if (weight->name == name) return weight->value.shape();
        names.push_back(weight->name);
    }
    throw bad_input("there is no weight '{}'; {}", name, suggestion(name, names));
}

void check_is_trained(const ProgramCache& programs, const std::string& name) {
    const auto has_name = [&](const StepRecipe::Trained& each) { return label_of(each.parameter) == name; };
    if (std::ranges::none_of(programs.recipe().trained, has_name))
        throw bad_input("'{}' has no gradient, since it is not trained; name one of the parameters", name);
}

void check_is_finite(const std::string& name, const Tensor& given, DType stored) {
    if (const std::optional<int64_t> bad = first_outside(given, value_range(stored))) {
        throw bad_input("element {} for '{}' is {}; give numbers that are finite in {}", *bad, name,
                        given.number(*bad), stored);
    }
}

void set_weights(TrainState& state, const Arrays& weights) {
    for (const auto& [name, tensor] : weights)
        check_is_finite(name, tensor, state.programs().task().model.graph().initializers.at(name).dtype());
    for (const auto& [name, tensor] : weights) state.set_state(name, tensor);
}

}  // namespace ortrain
