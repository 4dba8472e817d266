#pragma once

#include "engine/feed.h"
#include "transform/tokens/packing.h"

namespace ortrain {

/// The distinct tokens of one batch.
struct PackedBatch {
    std::map<TokenGrid, TokenOrder> orders;

    /// The share of the grids' positions that they take.
    double fill() const;

    /// The most that leave them room.
    int halvings() const;

    /// The same feed, which also writes the orders for a step whose room is halved so often.
    Feed feed(Feed padded, int halvings) const;
};

/// Runs the survey of a TokenPacking, which takes the batch's data and no weights.
class Surveyor {
public:
    Surveyor(TokenPacking packing, const std::shared_ptr<Provider>& provider);

    const TokenPacking& packing() const { return packing_; }

    PackedBatch survey(const Feed& feed) const;

    /// What that takes while it runs.
    int64_t bytes() const;

private:
    TokenPacking packing_;
    Step step_;
};

}  // namespace ortrain
