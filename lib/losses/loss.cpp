#include "losses/loss.h"

#include <algorithm>

#include "base/registry.h"
#include "ops/ops.h"

namespace ortrain {

std::span<const Loss* const> all_losses() {
    static constexpr Loss none{"none", LabelKind::Gradient};
    static const std::vector<const Loss*> losses{
        &cross_entropy_loss,
        &causal_lm_loss,
        &mse_loss,
        ORTRAIN_ENTRY(Loss, l1_loss),
        ORTRAIN_ENTRY(Loss, huber_loss),
        &bce_logits_loss,
        &none,
    };
    return losses;
}

const Loss* find_loss(std::string_view name) {
    const auto found = std::ranges::find(all_losses(), name, &Loss::name);
    return found == all_losses().end() ? nullptr : *found;
}

Value LossTerms::mean() const {
    return sum / (weight ? where(weight > 0, weight, 1) : cast(max(count, 1), sum.dtype()));
}

LossTerms each_element(Value losses, Value correct) {
    return {sum_all(losses), dim_value(losses.graph(), product(losses.shape())), correct};
}

Value count_true(Value condition) { return sum_all(cast(condition, DType::I64)); }

DType at_least_float32(DType dtype) { return dtype == DType::F64 ? dtype : DType::F32; }

Value at_least_float32(Value x) { return cast(x, at_least_float32(x.dtype())); }

}  // namespace ortrain
