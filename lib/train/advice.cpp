#include "train/advice.h"

#include <cmath>

namespace ortrain {
namespace {

bool is_batch_norm(const OnnxNode& node) { return node.op_type == "BatchNormalization"; }

}  // namespace

std::string advise_on_export(const TrainingPlan& plan, const Evidence& evidence) {
    constexpr int64_t deep = 20;
    const std::vector<OnnxNode>& nodes = plan.task().model.graph().nodes;
    const int64_t convolutions = std::ranges::count(nodes, "Conv", &OnnxNode::op_type);
    const auto normalizes = [](const OnnxNode& node) {
        return node.op_type.ends_with("Normalization") && !is_batch_norm(node);
    };
    if (!evidence.body || evidence.body->is_pretrained || evidence.has_adapters ||
        evidence.normalizes_batches || convolutions < deep || std::ranges::any_of(nodes, normalizes))
        return {};
    return fmt::format("{} fresh convolutions with no norms that adapt may barely learn; {}", convolutions,
                       std::ranges::any_of(nodes, is_batch_norm)
                           ? "add --batch-norm train"
                           : "if the exporter folded batch norms away, export the model in training mode");
}

std::string advise_on_statistics(const Lag& lag) {
    return fmt::format(
        "with a momentum of {:.3g}, the batch norms' statistics are still {:.0f}% the old ones, so the "
        "model may score far worse than it trains; renew them by running the trained model with "
        "--batch-norm train --lr 0 --steps {}",
        lag.momentum, 100 * lag.stale, std::llround(5 / (1 - lag.momentum)));
}

std::string advise_on_overfitting(const Validation& best, const Evaluation& last) {
    const Evaluation& lowest = best.evaluation;
    if (!std::isfinite(last.loss) || !std::isfinite(lowest.loss) || lowest.loss <= 0 ||
        last.loss <= 1.2 * lowest.loss)
        return {};
    // A classifier's loss often rises only because it grows surer.
    const std::optional<double> accuracy = last.score("perplexity") ? std::nullopt : last.score("accuracy");
    if (accuracy && *accuracy + 0.5 / std::sqrt(last.examples) >= lowest.score("accuracy")) return {};
    return fmt::format(
        "the validation loss was {:.4g} after step {}, and is {:.4g} now; --keep-best loss writes the better "
        "model",
        lowest.loss, with_commas(best.step), last.loss);
}

}  // namespace ortrain
