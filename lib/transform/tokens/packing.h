#pragma once

#include <map>

#include "runtime/evaluate.h"
#include "transform/tokens/token_axes.h"
#include "transform/tokens/token_order.h"

/// Each distinct token once. All layers of a transformer but attention treat tokens alike and apart, so they
/// can run on a list of the tokens that matter: no padding, and one copy of a prefix that examples share.
///
/// The graph proves which layers those are (token_axes.h). It also gives a small computation on the data
/// alone, the survey, from which each batch's list is made (demand.h, token_order.h). So nothing is assumed
/// about what a model does with its mask: padding that does matter is kept.
namespace ortrain {

/// The room of a list, which holds a whole grid when it has not been halved.
inline int64_t token_capacity(const TokenGrid& grid, int halvings) {
    return divide_up(grid.examples * grid.length, int64_t{1} << halvings);
}

class TokenPacking {
public:
    /// Nothing where most of the work behind the results cannot be packed. The arguments are TokenAxes'.
    static std::optional<TokenPacking> find(Inputs results, Inputs data, int64_t examples);

    /// Texts of one shape share a list.
    const std::map<TokenGrid, TokenSurvey<Value>>& surveys() const { return surveys_; }

    /// The same results, by way of lists that are halved so often. It adds their op::Inputs to `inputs`.
    Values packed(int halvings, Values& inputs) const;

private:
    TokenPacking(Inputs results, TokenAxes axes);

    void add_to_survey(const Node& node, const TokenLayout& layout);

    Values results_;
    TokenAxes axes_;
    std::map<TokenGrid, TokenSurvey<Value>> surveys_;
};

/// What those inputs hold for one grid's order, which fits.
Feeds packing_feeds(const TokenGrid& grid, const TokenOrder& order, int halvings);

}  // namespace ortrain
