#include "train/advice.h"

#include <cmath>

namespace ortrain {
namespace {

bool is_batch_norm(const OnnxNode& node) { return node.op_type == "BatchNormalization"; }

/// The share of its running statistics that a batch norm keeps at each step.
double momentum_of(const OnnxNode& node) {
    const auto given = node.attributes.find("momentum");
    const double* number = given == node.attributes.end() ? nullptr : std::get_if<double>(&given->second);
    return number ? *number : 0.9;
}

}  // namespace

std::string advise_on_export(const TrainingPlan& plan, const Evidence& evidence) {
    constexpr int64_t deep = 20;
    const std::vector<OnnxNode>& nodes = plan.task().model.graph().nodes;
    const int64_t convolutions = std::ranges::count(nodes, "Conv", &OnnxNode::op_type);
    const auto normalizes = [](const OnnxNode& node) {
        return node.op_type.ends_with("Normalization") && node.op_type != "BatchNormalization";
    };
    if (!evidence.body || evidence.body->is_pretrained || evidence.has_adapters ||
        evidence.normalizes_batches || convolutions < deep || std::ranges::any_of(nodes, normalizes))
        return {};
    return fmt::format("{} fresh convolutions with no norms that adapt may barely learn; {}", convolutions,
                       std::ranges::any_of(nodes, is_batch_norm)
                           ? "add --batch-norm train"
                           : "if the exporter folded batch norms away, export the model in training mode");
}

std::string advise_on_statistics(const TrainingPlan& plan, int64_t steps) {
    constexpr double slow = 0.95;
    constexpr double stale_share = 0.1;
    double momentum = 0;
    for (const OnnxNode& node : plan.task().model.graph().nodes) {
        if (is_batch_norm(node)) momentum = std::max(momentum, momentum_of(node));
    }
    const double kept = std::pow(momentum, steps);
    if (plan.programs().recipe().statistics.empty() || momentum < slow || momentum >= 1 || kept < stale_share)
        return {};
    return fmt::format(
        "with a momentum of {:.3g}, the batch norms' statistics are still {:.0f}% the old ones, so the model "
        "may "
        "score far worse than it trains; renew them by running the trained model with --batch-norm train "
        "--lr 0 --steps {:.0f}",
        momentum, 100 * kept, std::ceil(5 / (1 - momentum) / 100 - 0.01) * 100);
}

std::string advise_on_overfitting(const Validation& best, const Evaluation& last) {
    const Evaluation& lowest = best.evaluation;
    if (!(lowest.loss > 0 && last.loss > 1.2 * lowest.loss)) return {};
    // A classifier's loss often rises only because it grows surer.
    const std::optional<double> accuracy = last.score("perplexity") ? std::nullopt : last.score("accuracy");
    if (accuracy && *accuracy + 0.5 / std::sqrt(last.examples) >= lowest.score("accuracy")) return {};
    return fmt::format(
        "the validation loss was {:.4g} after step {}, and is {:.4g} now; --keep-best loss writes the better "
        "model",
        lowest.loss, with_commas(best.step), last.loss);
}

}  // namespace ortrain
