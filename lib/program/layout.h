#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "program/view.h"

namespace ortrain {

using WantedOrders = std::unordered_map<Value, AxisOrder>;

/// How each value should lie in memory for its readers to need no copy, where they care.
///
/// Wishes start at whatever needs one layout (results, convolutions, reshapes) and travel backwards through
/// what works in any. So attention's last matmul writes its heads interleaved, and a weight's gradient is
/// written the way that the weight is stored.
WantedOrders find_wanted_orders(std::span<const Node* const> nodes, Inputs results);

}  // namespace ortrain
