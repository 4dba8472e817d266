#include "losses/loss.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

LossTerms terms(const LossInputs& x) {
    const Value logits = x.prediction;
    return each_element((1 - x.labels) * logits + softplus(-logits),
                        count_true(equal(logits > 0, x.labels > 0.5)));
}

}  // namespace

const Loss bce_logits_loss{"bce-logits", LabelKind::Binary, terms};

}  // namespace ortrain
