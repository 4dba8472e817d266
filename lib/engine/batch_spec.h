#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "model/module.h"

namespace ortrain {

/// All that sets one batch's programs apart from another's.
struct BatchSpec {
    int64_t examples = 0;
    std::map<std::string, Extents> shapes;  ///< of the fields that the modules read
    std::set<std::string> offered;          ///< the fields that the data has
    Batching batching = Batching::AsDeclared;

    /// Where it is a part of a larger batch, its place there. It then draws that batch's random numbers, and
    /// takes its totals.
    std::optional<int64_t> first_example;
    int64_t other_examples = 0;  ///< in the other parts, where the loss spans them

    /// Where its distinct tokens are to be packed: how often the room for them is halved.
    std::optional<int> halvings;

    /// Whether it is given what the frozen layers gave for its examples, in place of running them.
    bool reads_frozen = false;

    auto operator<=>(const BatchSpec&) const = default;
};

}  // namespace ortrain
