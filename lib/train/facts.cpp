#include "train/facts.h"

#include <fmt/ranges.h>

#include <sstream>

#include "base/files.h"
#include "data/hash.h"
#include "data/preprocessing.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

/// Of all that a graph computes, but not of its nodes' names or notes.
class Fingerprint {
public:
    uint64_t value() const { return hash_; }

    void add(const OnnxGraph& graph) {
        for (const OnnxNode& node : graph.nodes) {
            add(fmt::format("{} {} {} {} {}", node.domain, node.op_type, node.opset,
                            fmt::join(node.inputs, ","), fmt::join(node.outputs, ",")));
            for (const auto& [name, attribute] : node.attributes) {
                add(name);
                std::visit([this](const auto& held) { add(held); }, attribute);
            }
        }
        for (const auto& [name, tensor] : graph.initializers) {
            add(name);
            add(tensor);
        }
    }

private:
    void add(const std::string& text) { hash_ = hash_of(text, hash_); }
    void add(int64_t number) { hash_ = hash_of(std::array{number}, hash_); }
    void add(double number) { hash_ = hash_of(std::array{number}, hash_); }
    void add(const std::shared_ptr<const OnnxGraph>& body) { add(*body); }
    void add(const Unreadable&) {}

    void add(const Tensor& tensor) {
        add(tensor.shape());
        hash_ = hash_in_pieces(tensor, hash_);
    }

    template <class T>
    void add(const std::vector<T>& list) {
        for (const T& each : list) add(each);
    }

    uint64_t hash_ = 0;
};

std::string describe_trained(const Steps& steps) {
    std::set<std::string> names;
    for (const auto& [parameter, decays, is_head] : steps.recipe().trained) names.insert(label_of(parameter));
    return fmt::format("{} weights ({:08x})", names.size(),
                       hash_of(fmt::format("{}", fmt::join(names, "\n"))) >> 32);
}

std::string describe_loss(const Task& task) {
    const Settings& settings = task.settings;
    return fmt::format(
        "{} of '{}'",
        settings.losses.empty() ? "the model's own" : fmt::format("{}", fmt::join(settings.losses, ", ")),
        fmt::join(task.targets, "', '"));
}

std::string describe_data(const Examples& examples) {
    if (!examples.data) return "synthetic";
    return fmt::format("{} examples ({:016x})", examples.data->examples(), examples.data->fingerprint());
}

}  // namespace

std::string describe_model(const OnnxGraph& graph) {
    Fingerprint fingerprint;
    fingerprint.add(graph);
    return fmt::format("{} nodes ({:016x})", graph.nodes.size(), fingerprint.value());
}

uint64_t hash_in_pieces(const Tensor& tensor, uint64_t before) {
    constexpr size_t piece = 1 << 20;
    for (std::span<const std::byte> rest = tensor.bytes(); !rest.empty();) {
        const std::span<const std::byte> next = rest.first(std::min(piece, rest.size()));
        before = hash_bytes(next, before);
        if (tensor.is_mapped()) evict_pages(next);
        rest = rest.subspan(next.size());
    }
    return before;
}

Facts facts_of(const Steps& steps) {
    const Task& task = steps.task();
    const Optimizer& optimizer = steps.recipe().optimizer;
    return {{"the model", describe_model(task.model.graph())},
            {"the loss", describe_loss(task)},
            {"--lora-alpha", as_fact(task.settings.lora_alpha)},
            {"what is trained", describe_trained(steps)},
            {"--batch-norm", steps.recipe().statistics.empty() ? "frozen" : "train"},
            {"--optimizer", fmt::format("{}{}", optimizer.kind,
                                        optimizer.momentum.value_or(0) != 0 ? " with momentum" : "")}};
}

Facts facts_of(const Job& job) {
    const Examples& examples = job.training()->examples;
    Facts facts = facts_of(job.steps());
    facts.insert({{"the data", describe_data(examples)},
                  {"--val-split", as_fact(job.options().validation_split)},
                  {"--batch-size", std::to_string(examples.batch.examples)},
                  {"--seed", std::to_string(job.options().seed)}});
    if (const auto image = Preprocessing::parse(job.options().format.preprocessing).image)
        facts["--normalize"] = format_as(image->normalization);
    facts["--val-data"] =
        job.options().validation_data.empty() ? "none" : describe_data(job.inference()->examples);
    return facts;
}

std::vector<LossKind> losses_in(const Facts& identity) {
    std::vector<LossKind> losses;
    const auto fact = identity.find("the loss");
    if (fact == identity.end()) return losses;
    std::istringstream words(fact->second);
    for (std::string word; words >> word;) {
        const auto name = std::ranges::find(loss_names, word.substr(0, word.find(',')));
        if (name == loss_names.end()) break;
        losses.push_back(static_cast<LossKind>(name - loss_names.begin()));
    }
    return losses;
}

Facts tuning_of(const Job& job) {
    const Optimizer& optimizer = job.options().optimizer;
    const Settings& settings = job.task().settings;
    const Augmentation& augmentation = job.options().format.augmentation;
    return {{"--weight-decay", as_fact(optimizer.weight_decay)},
            {"--no-decay", fmt::format("{}{}", optimizer.no_decay, optimizer.no_decay_1d ? " and 1-d" : "")},
            {"--momentum", as_fact(optimizer.momentum) + (optimizer.nesterov ? " (Nesterov)" : "")},
            {"--betas", as_fact(optimizer.betas)},
            {"--eps", as_fact(optimizer.epsilon)},
            {"--precision",
             std::string(precision_names[static_cast<size_t>(settings.precision.value_or(Precision::Fp32))])},
            {"--loss-weight", fmt::format("{}", settings.loss_weights)},
            {"--class-weights", fmt::format("{}", settings.classes.weights)},
            {"--label-smoothing", as_fact(settings.classes.smoothing)},
            {"--ignore-index", as_fact(settings.classes.ignored)},
            {"--augment", augmentation.crop   ? (augmentation.flip ? "crop,flip" : "crop")
                          : augmentation.flip ? "flip"
                                              : "none"}};
}

std::string differences(const Facts& here, const Facts& there, std::string_view here_name,
                        std::string_view there_name) {
    Names found;
    for (const auto& [key, value] : here) {
        if (const auto other = there.find(key); other != there.end() && other->second != value)
            found.push_back(
                fmt::format("{} is {} {}, but {} {}", key, value, here_name, other->second, there_name));
    }
    return fmt::format("{}", fmt::join(found, "; "));
}

}  // namespace ortrain
