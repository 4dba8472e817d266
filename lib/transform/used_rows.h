#pragma once

#include "graph/graph.h"

namespace ortrain {

/// The indices of every lookup in a table, where those are all that its gradient comes from. Otherwise none.
Values lookups_behind(Value gradient);

/// The rows of a table that a data set names. No other ever has a gradient, so none needs a moment.
class UsedRows {
public:
    UsedRows(Graph& graph, const std::vector<bool>& is_used);

    /// An int64 op::Constant, rising.
    Value rows() const { return rows_; }

    /// Those rows of the table's gradient, which is never made whole.
    Value of_gradient(Value gradient) const;

private:
    Value rows_;
    Value places_;  ///< of each row among them. Those of the others lie outside, so that a lookup fails
};

}  // namespace ortrain
