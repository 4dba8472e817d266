#include "losses/loss.h"
#include "ops/ops.h"

namespace ortrain {

const Loss mse_loss{"mse", LabelKind::Numbers,
                    [](const LossInputs& x) { return each_element(square(x.prediction - x.labels)); }};

}  // namespace ortrain
