#pragma once

#include <optional>

#include "base/wording.h"
#include "runtime/evaluate.h"
#include "runtime/executor.h"

namespace ortrain {

/// A compiled forward pass.
struct Forward {
    Forward(Computation what, const std::shared_ptr<Provider>& provider)
        : computation(std::move(what)), executable(computation, provider) {}

    Computation computation;
    Executable executable;
};

/// Runs the forward passes of one model in turn, over one copy of its weights.
class ForwardRunner {
public:
    /// Returns the first so many outputs. `feeds` may have more than the pass reads.
    std::vector<Tensor> run(const std::shared_ptr<const Forward>& forward, const Feeds& feeds,
                            size_t outputs);

private:
    void switch_to(const std::shared_ptr<const Forward>& forward);

    std::shared_ptr<const Forward> current_;
    Names state_;  ///< that the arena holds
    std::optional<Arena> arena_;
    std::optional<Executor> executor_;
};

}  // namespace ortrain
