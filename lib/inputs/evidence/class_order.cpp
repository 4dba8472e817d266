#include "inputs/evidence/class_order.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/quoting.h"
#include "inputs/evidence/probe.h"
#include "model/class_metadata.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// By actual class, then by output: the mean probability.
using Beliefs = std::vector<std::vector<double>>;

/// A row for each example, or no value where the head does not give one class for each.
Value probabilities_of(const Head& head, int64_t classes) {
    if (!head.loss || !head.labels || product(head.labels.shape()) != head.labels.dim(0)) return {};
    const Value logits = reshape(
        cast(head.prediction, DType::F32),
        {head.labels.dim(0), product(head.prediction.shape()).constant() / head.labels.dim(0).constant()});
    if (head.takes(LabelKind::Classes) && logits.dim(1) == classes) return softmax(logits, 1);
    if (head.takes(LabelKind::Binary) && classes == 2) return concat({sigmoid(-logits), sigmoid(logits)}, 1);
    return {};
}

/// None unless the sample has several examples of every class.
Beliefs beliefs_of(const Task& task, const Examples& examples, int64_t classes, int threads) {
    constexpr int64_t most_examples = 256;
    constexpr int64_t least_of_each = 5;
    Probe probe(examples, threads, [&](Graph& graph, const ObjectiveOptions& options) {
        const Head head = build_objective(graph, task, options).answers.front();
        const Value probabilities = probabilities_of(head, classes);
        return probabilities ? Values{probabilities, cast(head.labels, DType::F32)} : Values();
    });
    if (probe.values().empty()) return {};
    Beliefs beliefs(classes, std::vector<double>(classes));
    for (const Rows& rows : probe.sample(most_examples, 1)) {
        const std::vector<Tensor> answer = probe.run(probe.gather(probe.input(), rows), rows);
        for (int64_t i = 0; i < std::ssize(rows); ++i) {
            const auto actual = static_cast<int64_t>(answer[1].number(i));
            for (int64_t output = 0; output < classes && actual >= 0 && actual < classes; ++output)
                beliefs[actual][output] += answer[0].number(i * classes + output);
        }
    }
    for (std::vector<double>& row : beliefs) {
        const double count = std::reduce(row.begin(), row.end());
        if (std::isnan(count) || count < least_of_each - 0.5) return {};
        for (double& belief : row) belief /= count;
    }
    return beliefs;
}

}  // namespace

void check_class_order(const Task& task, const Examples& examples, int threads) {
    constexpr int64_t most_classes = 32;
    constexpr double sure = 0.75;  // more than fresh weights are of anything
    const Names& sorted = examples.data->class_names();
    const int64_t classes = std::ssize(sorted);
    if (classes < 2 || classes > most_classes || sorted.front() == "0" || task.settings.new_head ||
        !lone_input_of(examples) ||
        !published_classes(task.model, ModelFiles(task.path), classes).names.empty())
        return;

    const Beliefs beliefs = beliefs_of(task, examples, classes, threads);
    Names known(classes);
    for (size_t actual = 0; actual < beliefs.size(); ++actual) {
        const auto best = std::ranges::max_element(beliefs[actual]);
        if (*best > sure) known[best - beliefs[actual].begin()] = sorted[actual];
    }
    if (known == sorted || !std::ranges::is_permutation(known, sorted)) return;
    std::ranges::transform(known, known.begin(), list_item);
    throw bad_input(
        "{} already tells these classes apart, but not in the order of their names; add --classes {} to "
        "keep "
        "the meaning of its outputs",
        task.path.string(), shell_word(fmt::to_string(fmt::join(known, ","))));
}

}  // namespace ortrain
