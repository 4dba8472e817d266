#pragma once

#include "ops/collective_kind.h"
#include "transform/optimizer.h"

namespace ortrain {

/// How one of several ranks takes part in a step.
struct DataParallel {
    int rank = 0;
    int ranks = 1;
    bool shards = false;              ///< each rank updates only its share of the weights
    int64_t bucket_bytes = 25 << 20;  ///< of the gradients that go in one call
    DType reduce_dtype = DType::F32;  ///< or BF16, for the gradients of all but small weights

    /// A weight this small would spend longer on its own collectives than on its update.
    bool is_sharded(int64_t elements) const { return shards && ranks > 1 && elements >= 1024; }

    /// Equal for all ranks, so the last may end in padding.
    int64_t share_size(int64_t elements) const { return divide_up(elements, ranks); }

    /// Where this rank's share begins, and how many of its elements are not padding.
    std::pair<int64_t, int64_t> share_of(int64_t elements) const;
};

/// Adds the collectives of one step, in the order in which every rank will take them.
class CollectiveBuilder {
public:
    CollectiveBuilder(Graph& graph, const DataParallel& parallel);

    /// Gives each trainee the sum of all ranks' gradients, or makes it this rank's share. `readiness` lists
    /// them as the backward pass completes them. The `others` are summed along with the last bucket.
    void sum_gradients(std::span<Trainee> trainees, std::span<const int> readiness, Values& others);

    /// In one call.
    Values sum(const Values& values);

    /// Undoes sharding.
    Value gather(Value share, const Shape& shape);

private:
    /// The operands travel as `dtype`, where F32 also keeps float64, and come back in their own types.
    Values add(CollectiveKind kind, Values operands, DType dtype = DType::F32);
    void sum_in_place(const std::vector<Value*>& bucket, DType dtype);
    bool sends_bf16() const { return parallel_.reduce_dtype == DType::BF16; }
    void shard(Trainee& trainee);

    DataParallel parallel_;
    Value token_;
    int count_ = 0;
};

/// Whether its update is one of those that run as one kernel, at the end of a step.
bool is_small_state(Value state);

}  // namespace ortrain
