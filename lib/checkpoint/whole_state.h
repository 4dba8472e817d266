#pragma once

#include "engine/train_state.h"
#include "formats/npz.h"

/// A TrainState as one process would hold it, however the ranks share it.
namespace ortrain {

struct StateEntry {
    std::string key;  ///< "weights/<name>", or "<role>/<name>" for the optimizer's, such as "exp_avg/fc.bias"
    std::string label;  ///< the arena's name for it
    DType dtype = DType::F32;
    Extents shape;  ///< of the whole
    bool is_share = false;
    std::optional<Tensor> rows;  ///< that the arena has of it, where the others are always zero

    /// Whether a stored tensor can be it.
    bool fits(const Tensor& whole) const {
        return whole.shape() == shape && (is_float(dtype) ? is_float(whole.dtype()) : whole.dtype() == dtype);
    }

    bool is_weight() const { return key.starts_with("weights/"); }
    std::string weight() const { return key.substr(key.find('/') + 1); }
};

/// Every weight and all of the optimizer's state, by key. Gradients that are being accumulated are left out.
std::vector<StateEntry> state_entries(const ProgramCache& programs);

/// All ranks call it, and each gets the whole: at once, or in the pieces that hash_in_pieces() takes.
void read_whole(const TrainState& state, const StateEntry& entry,
                const std::function<void(const Tensor&)>& take);

/// A tensor that does not fit is an Error.
void write_whole(TrainState& state, const StateEntry& entry, const Tensor& whole);

/// Those that changed, before they are saved. No loss has seen the last update, so one that is not finite is
/// an Error here.
std::map<std::string, Tensor> finite_weights(const TrainState& state, int64_t step);

}  // namespace ortrain
