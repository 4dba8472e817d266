#include "losses/loss.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// Huber (1964), with PyTorch's delta of 1.
LossTerms terms(const LossInputs& x) {
    const Value error = x.prediction - x.labels;
    return each_element(where(abs(error) < 1, 0.5 * square(error), abs(error) - 0.5));
}

}  // namespace

extern const Loss huber_loss{"huber", LabelKind::Numbers, terms};

}  // namespace ortrain
