#include "train/evidence.h"

#include <cmath>

#include "inputs/evidence/loss_trial.h"
#include "model/pretrained.h"
#include "model/provenance.h"
#include "ops/sources.h"
#include "program/cost.h"

namespace ortrain {
namespace {

bool is_convolutional(const OnnxGraph& graph) {
    const auto count = [&](std::string_view type) {
        return std::ranges::count(graph.nodes, type, &OnnxNode::op_type);
    };
    return count("Conv") > count("MatMul") + count("Gemm") + count("Attention");
}

/// Training leaves no mark on matrices that are tiny, but such a model is quick to try on the data.
bool has_skill(const TrainingPlan& plan) {
    constexpr int64_t most_examples = 256;
    const Examples& examples = plan.training()->examples;
    if (plan.task().model.new_head() || !examples.is_labelled || !lone_input_of(examples)) return false;
    if (!plan.programs().first_answer().terms.sum)
        return false;  // no baseline is known for a loss of the user's
    // A fresh residual network passes its input on, which is a good answer where the labels are like that.
    const Field& input = examples.fields[*lone_input_of(examples)];
    if (input.shape().size() > 1 && input.shape() == examples.fields.back().shape()) return false;
    LossTrial trial(plan.task(), examples, plan.options().provider.threads, 1, most_examples);
    if (trial.examples() < 16) return false;
    const double baseline = trial.baseline();
    return baseline > 0 && trial.loss_on(input) < 0.8 * baseline;
}

}  // namespace

Evidence evidence_of(const TrainingPlan& plan, int64_t step_count) {
    constexpr double usual_magnitude = 0.05;
    const ProgramCache& programs = plan.programs();
    const Task& task = plan.task();
    const std::vector<Head>& heads = plan.main_step().heads;
    std::set<std::string> body;
    std::set<std::string> head;
    for (const StepRecipe::Trained& each : programs.recipe().trained)
        (each.is_head ? head : body).insert(label_of(each.parameter));
    const auto group = [&](const std::set<std::string>& names,
                           bool pretrained) -> std::optional<Evidence::Group> {
        if (names.empty()) return std::nullopt;
        int64_t elements = 0;
        for (const Weight& weight : task.model.weights())
            elements += names.contains(weight.name) ? weight.value.size() : 0;
        return {{pretrained, typical_magnitude(task.model, names).value_or(usual_magnitude),
                 std::max<int64_t>(elements, 1)}};
    };
    const bool has_adapters = !task.model.adapters().empty();
    return {.body = group(body, !has_adapters &&
                                    (is_trained(task.model) || is_pretrained(task.model) || has_skill(plan))),
            .head = group(head, false),
            .has_adapters = has_adapters,
            .is_convolutional = is_convolutional(task.model.graph()),
            .normalizes_batches = !programs.recipe().statistics.empty(),
            .loss_is_in_nats = std::ranges::all_of(heads, &Head::is_in_nats),
            .predicts_tokens = programs.first_answer().takes(LabelKind::NextTokens),
            .ranks_answers = programs.first_answer().offers.contains("margins"),
            .finds_boxes = programs.first_answer().offers.contains("candidates"),
            .steps = step_count,
            .batch_size = plan.training()->examples.batch.examples,
            .optimizer = programs.recipe().optimizer};
}

bool can_afford_probe(const TrainingPlan& plan, int64_t steps, World* world) {
    constexpr int64_t many_steps = 16;
    constexpr double quick_seconds = 2;
    double seconds = 0;
    for (const Kernel& kernel : plan.main_step().executable->program().kernels)
        seconds += cost_of(kernel).seconds();
    if (world) world->sum({&seconds, 1});
    return steps >= many_steps || seconds * plan.options().accumulated < quick_seconds;
}

bool is_much_faster_in_bf16(const TrainingPlan& plan) {
    constexpr double winograd_speed = 2;  // which only float32 has
    if (plan.task().settings.precision) return false;
    const double speed = plan.programs().provider()->bf16_speed();
    double seconds = 0;
    double saved = 0;
    for (const Kernel& kernel : plan.main_step().executable->program().kernels) {
        const Cost cost = cost_of(kernel);
        const double gain =
            std::holds_alternative<kernel::Conv>(kernel.kind) ? speed / winograd_speed : speed;
        seconds += cost.seconds();
        if (gain > 1 && !std::holds_alternative<kernel::Loop>(kernel.kind))
            saved += Cost{cost.flops}.seconds() * (1 - 1 / gain);
    }
    return 10 * saved > 3 * seconds;
}

std::optional<Outcome> probe_gradient(Trainer& trainer, const FedBatch& first) {
    // Lower than a run's first scale, since each overflow costs a step.
    for (const double loss_scale : {0x1p10, 0x1p4, 0x1p-4, 0x1p-12}) {
        trainer.state().progress().scale.value = loss_scale;
        const Outcome outcome = trainer.train(first, 1, {});
        if (!std::isfinite(outcome.loss)) break;
        if (!outcome.skipped)
            return std::isfinite(outcome.gradient.norm) ? std::optional(outcome) : std::nullopt;
    }
    return std::nullopt;
}

}  // namespace ortrain
