#include "recipe/recipe.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstdlib>

#include "options/option.h"

namespace ortrain {
namespace {

/// To two digits, so that the printed flag is the number itself.
double rounded(double number) { return std::strtod(fmt::format("{:.1e}", number).c_str(), nullptr); }

std::string format_warmup(const Schedule::Warmup& warmup) {
    return warmup.share > 0 ? fmt::format("{:g}%", 100 * warmup.share) : std::to_string(warmup.steps);
}

std::string_view name_of(Decay decay) { return decay_names[static_cast<size_t>(decay)]; }

/// The number that an entry begins with. Nothing where it is absent, or "none".
std::optional<double> number_in(const Fingerprint& tuning, const std::string& key) {
    const auto entry = tuning.find(key);
    if (entry == tuning.end()) return std::nullopt;
    char* end = nullptr;
    const double number = std::strtod(entry->second.c_str(), &end);
    return end != entry->second.c_str() && number >= 0 && number < 1e18 ? std::optional(number)
                                                                        : std::nullopt;
}

/// The highest rate that a kind of weights takes well, fitted to sweeps over real jobs.
struct Tolerance {
    double of_magnitude;  ///< times the size of their elements
    double of_mean;       ///< times the geometric mean of that and Polyak's rate
};

constexpr Tolerance pretrained_body{0.0015, 0.08};
constexpr Tolerance convolutional_body{0.003, 0.08};  // with no attention to collapse
constexpr Tolerance renormalized_body{0.008, 0.25};   // batch norm undoes the drift of each layer
constexpr Tolerance fresh_body{0.25, 0.4};
constexpr Tolerance fresh_detector{0.05, 0.4};  // deep, and exported without its batch norms
constexpr Tolerance adapters{0.16, 0.2};
constexpr Tolerance new_head{0.6, 0.25};
constexpr Tolerance lone_head{2, 0.7};  // a convex problem, with no features to spoil

/// Adam moves every element by about the rate, which has two natural scales. One is the size of the elements.
/// The other is the loss over the gradient's 1-norm: the rate at which, to first order, one step would remove
/// the whole loss, as in Polyak's step size.
double adam_rate(const Evidence& evidence, const Evidence::Group& group, Tolerance tolerance, double slope) {
    double polyak = evidence.probe ? evidence.probe->loss / slope : 0;
    const bool is_measured = std::isnormal(polyak) && polyak > 0;
    if (!is_measured) polyak = 0.02 * group.magnitude;  // as is usual

    if (group.is_pretrained) {
        // The moves of all elements add up in the features, so a larger model takes smaller ones.
        tolerance.of_magnitude *= std::clamp(std::pow(30e6 / group.elements, 0.25), 0.2, 10.0);
    } else if (!evidence.loss_is_in_nats && !evidence.has_adapters) {
        tolerance.of_magnitude *= 25;  // the weights may have to grow, to reach labels in large units
    }
    // A regression that already fits would only be shaken by more.
    const double of_polyak =
        evidence.loss_is_in_nats || evidence.normalizes_batches || !is_measured ? 10 : 0.4;
    return std::min({tolerance.of_magnitude * group.magnitude,
                     tolerance.of_mean * std::sqrt(group.magnitude * polyak), of_polyak * polyak});
}

/// Polyak's step along the clipped gradient, less what momentum adds to it.
double sgd_rate(const Evidence& evidence, double clip_norm) {
    const bool is_pretrained = evidence.body && evidence.body->is_pretrained;
    double rate = is_pretrained ? 0.02 : 0.1;
    if (const auto& probe = evidence.probe) {
        const double norm = probe->gradient.norm;
        const double polyak = probe->loss / (norm * std::min(norm, clip_norm));
        if (polyak > 0) rate = std::min((is_pretrained ? 0.3 : 0.5) * polyak, 10 * rate);
    }
    return rate * std::sqrt(1 - std::min(evidence.optimizer.momentum.value_or(0), 0.99));
}

const Tolerance& tolerance_of_body(const Evidence& evidence) {
    if (!evidence.body->is_pretrained)
        return evidence.has_adapters ? adapters : evidence.finds_boxes ? fresh_detector : fresh_body;
    if (evidence.normalizes_batches) return renormalized_body;
    return evidence.is_convolutional ? convolutional_body : pretrained_body;
}

/// A longer run has the time for smaller steps, and gathers more noise from large ones.
/// A very short one has to hurry, which batch norm or adapters make safe.
double length_factor(const Evidence& evidence) {
    const double hundreds = evidence.steps / 100.0;
    if (hundreds >= 1) return std::pow(std::min(hundreds, 1000.0), -0.25);
    const bool may_hurry = evidence.has_adapters ||
                           (evidence.body && evidence.body->is_pretrained && evidence.normalizes_batches);
    return may_hurry ? std::min(std::pow(hundreds, -0.75), 2.5) : 1;
}

}  // namespace

Recipe Recipe::overridden_by(const RecipeFlags& flags) const {
    return {{flags.rate.value_or(schedule.peak), flags.warmup.value_or(schedule.warmup),
             flags.decay.value_or(schedule.decay)},
            flags.head_rate ? flags.head_rate : head_rate,
            flags.clip_norm ? flags.clip_norm : clip_norm};
}

Rates Recipe::at(int64_t step, int64_t steps) const {
    Schedule of_head = schedule;
    of_head.peak = head_rate.value_or(schedule.peak);
    return {schedule.at(step, steps), of_head.at(step, steps), clip_norm};
}

std::string Recipe::as_flags() const {
    std::string flags = fmt::format("--lr {}", schedule.peak);
    if (head_rate) flags += fmt::format(" --head-lr {}", *head_rate);
    flags +=
        fmt::format(" --warmup {} --schedule {}", format_warmup(schedule.warmup), name_of(schedule.decay));
    return clip_norm ? fmt::format("{} --clip-norm {}", flags, *clip_norm) : flags;
}

Fingerprint Recipe::as_fingerprint(int64_t steps) const {
    return {{"--lr", fmt::format("{}", schedule.peak)},
            {"--head-lr", shown_value(head_rate)},
            {"--warmup", format_warmup(schedule.warmup)},
            {"--schedule", schedule.decay == Decay::Constant
                               ? "constant"
                               : fmt::format("{} over {} steps", name_of(schedule.decay), steps)},
            {"--clip-norm", shown_value(clip_norm)}};
}

std::optional<Recipe> Recipe::from_fingerprint(const Fingerprint& tuning) {
    const std::optional<double> rate = number_in(tuning, "--lr");
    const std::optional<double> warmup = number_in(tuning, "--warmup");
    if (!rate || !warmup || !tuning.contains("--schedule")) return std::nullopt;
    Recipe recipe{{*rate}, number_in(tuning, "--head-lr"), number_in(tuning, "--clip-norm")};
    recipe.schedule.warmup = tuning.at("--warmup").ends_with('%')
                                 ? Schedule::Warmup{.share = *warmup / 100}
                                 : Schedule::Warmup{.steps = std::llround(*warmup)};
    for (const Decay decay : {Decay::Linear, Decay::Cosine}) {
        if (tuning.at("--schedule").starts_with(name_of(decay))) recipe.schedule.decay = decay;
    }
    return recipe;
}

Recipe choose_recipe(const Evidence& evidence) {
    const Outcome probe = evidence.probe.value_or(Outcome());
    Recipe recipe{{.warmup = {.share = 0.1}, .decay = Decay::Linear}, {}, usual_clip_norm};
    // A regression's gradient is in the labels' units. Clipping every batch would mute the large labels.
    if (!evidence.loss_is_in_nats) recipe.clip_norm = rounded(std::max(usual_clip_norm, probe.gradient.norm));

    const OptimizerKind kind = evidence.optimizer.kind;
    const auto rate_of = [&](const Evidence::Group& group, const Tolerance& tolerance, double slope) {
        double rate = kind == OptimizerKind::Sgd ? sgd_rate(evidence, *recipe.clip_norm)
                                                 : adam_rate(evidence, group, tolerance, slope);
        // LAMB moves each tensor by that share of its size, where Adam's steps average a third of the rate.
        if (kind == OptimizerKind::Lamb) rate = std::min(rate / (3 * group.magnitude), 0.05);
        // Such a loss sees only the gap between two answers, and would not mind if the model forgot the rest.
        if (evidence.ranks_answers) rate /= 20;
        return rounded(rate * length_factor(evidence));
    };
    if (evidence.head)
        recipe.schedule.peak =
            rate_of(*evidence.head, evidence.body ? new_head : lone_head, probe.gradient.head_slope);
    if (!evidence.body) return recipe;
    const double body_rate = rate_of(*evidence.body, tolerance_of_body(evidence), probe.gradient.body_slope);
    if (evidence.head && recipe.schedule.peak > body_rate) recipe.head_rate = recipe.schedule.peak;
    recipe.schedule.peak = body_rate;
    return recipe;
}

std::string describe(const Evidence& evidence) {
    Names parts;
    if (evidence.body) {
        parts.emplace_back(evidence.has_adapters          ? "adapters"
                           : evidence.body->is_pretrained ? "pretrained weights"
                                                          : "fresh weights");
    }
    if (evidence.head) parts.emplace_back("a new head");
    return fmt::format("{} and {} of {}", fmt::join(parts, ", "), counted(evidence.steps, "step"),
                       counted(evidence.batch_size, "example"));
}

Recipe backed_off(Recipe recipe) {
    recipe.schedule.peak = rounded(recipe.schedule.peak / 4);
    if (recipe.head_rate) recipe.head_rate = rounded(*recipe.head_rate / 4);
    return recipe;
}

}  // namespace ortrain
