#pragma once

#include "engine/train_state.h"
#include "formats/npz.h"

/// The trained model's weights by name, for a program that reads and writes them.
namespace ortrain {

enum class WeightUse : uint8_t { Trained, Frozen, Statistic };

struct HeldWeight {
    const Weight* weight = nullptr;
    WeightUse use = WeightUse::Trained;
};

/// All that the steps read, in the model's order.
std::vector<HeldWeight> held_weights(const ProgramCache& programs);

/// An Error unless that is one of them.
Extents shape_of_weight(const ProgramCache& programs, const std::string& name);

void check_is_trained(const ProgramCache& programs, const std::string& name);

/// Of numbers that are to be stored in that type.
void check_is_finite(const std::string& name, const Tensor& given, DType stored);

/// From float32 of the weights' shapes.
void set_weights(TrainState& state, const Arrays& weights);

}  // namespace ortrain
