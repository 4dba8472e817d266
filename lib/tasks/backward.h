#pragma once

#include "model/model_setup.h"
#include "tasks/objective.h"

namespace ortrain {

/// The gradients of an objective, and what none reaches.
struct Backward {
    struct Gradient {
        Value source;  ///< an op::Parameter or an op::Input
        Value value;
    };

    /// A parameter or an input that was to have a gradient.
    struct Unreached {
        std::string name;
        std::string blocker;  ///< the model's node that stops it; empty where the loss does not depend on it
    };

    std::vector<Gradient> parameters;  ///< those that are trained and reached, in the model's order
    std::vector<Gradient> inputs;      ///< as asked for; zeros where unreached
    std::vector<Unreached> unreached;
};

/// Reverse-mode gradients of the setup's trained parameters, and for `inputs`.
Backward differentiate(const Objective& objective, const ModelSetup& setup, Inputs inputs = {});

/// A backward pass that found nothing to train is an Error that says why.
void check_has_gradients(const Backward& backward, const ModelSetup& setup);

/// Those of the inputs that the settings want a gradient for.
Values wrt_inputs(Values inputs, const ModelSetup& setup);

/// "training 6 of 8 parameters, with 535,818 values"
std::string describe_trained(const Backward& backward, const ModelSetup& setup);

/// "node 'Floor_3' passes no gradient back"
std::string why_unreached(const Backward::Unreached& unreached);

/// One warning for each cause.
void warn_of_unreached(const Backward& backward, const ModelSetup& setup, const Log& log);

}  // namespace ortrain
