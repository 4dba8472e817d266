#pragma once

#include "inputs/pass.h"

namespace ortrain {

/// What the frozen layers gave for each example of a pass, which must outlive it.
class FrozenStore {
public:
    explicit FrozenStore(const Pass& pass);

    /// From a step that has just run the frozen layers on those rows.
    void keep(std::span<const int64_t> rows, const Executor& executor);

    /// The same feed, which also writes its examples' outputs. The store must outlive it.
    Feed with_outputs(Feed feed) const;

private:
    std::span<std::byte> place_of(size_t output, int64_t row) const;

    const Pass& pass_;
    std::vector<Tensor> outputs_;  ///< bytes, in the order of the pass's rows
};

}  // namespace ortrain
