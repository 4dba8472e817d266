#include "losses/loss.h"
#include "ops/ops.h"

namespace ortrain {

extern const Loss l1_loss{"l1", LabelKind::Numbers,
                          [](const LossInputs& x) { return each_element(abs(x.prediction - x.labels)); }};

}  // namespace ortrain
