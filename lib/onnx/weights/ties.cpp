#include "onnx/weights/ties.h"

#include <fmt/ranges.h>

#include "base/glob.h"
#include "onnx/weights/clones.h"
#include "onnx/weights/uses.h"
#include "onnx/weights/values.h"

namespace ortrain {
namespace {

std::vector<std::string> names_of(const Weight& weight, std::vector<std::string> aliases = {}) {
    aliases.push_back(weight.name);
    if (!weight.recovered_name.empty()) aliases.push_back(weight.recovered_name);
    return aliases;
}

Error no_such_weight(std::string_view flag, const std::string& name, const std::vector<std::string>& known) {
    const std::vector<std::string> near = near_names(name, known);
    return bad_input("{}: no weight matches '{}'; {}", flag, name,
                     near.empty() ? "check the names of the model's initializers"
                                  : fmt::format("did you mean '{}'?", fmt::join(near, "' or '")));
}

bool matches_any(const std::string& pattern, const std::vector<std::string>& names) {
    return std::ranges::any_of(names, [&](const std::string& name) { return matches_glob(pattern, name); });
}

bool is_asked_untied(const Judged& tensor, const TieOptions& options) {
    return std::ranges::any_of(options.untie, [&](const std::string& pattern) {
        return matches_any(pattern, names_of(tensor.weight, tensor.aliases));
    });
}

std::optional<Weight::Tie> tie_if_equal(const Weight& copy, const Weight& original) {
    if (copy.value == original.value) return Weight::Tie{original.name, false};
    if (is_transpose_of(copy.value, original.value)) return Weight::Tie{original.name, true};
    return std::nullopt;
}

/// Ties each weight that `may_be_copy` to the first with its key, if the two are equal. A weight without a
/// key takes no part. Returns the copies.
std::vector<std::string> tie_by_key(std::vector<Judged>& tensors, const TieOptions& options,
                                    const auto& key_of, const auto& may_be_copy) {
    std::map<std::string, const Weight*> firsts;
    std::vector<std::string> copies;
    for (Judged& tensor : tensors) {
        Weight& weight = tensor.weight;
        const std::optional<std::string> key = key_of(weight);
        if (!key || is_asked_untied(tensor, options)) continue;
        const Weight& first = *firsts.try_emplace(*key, &weight).first->second;
        if (&first == &weight || first.value != weight.value || !may_be_copy(weight)) continue;
        weight.tie = first.tie.value_or(Weight::Tie{first.name});
        copies.push_back(weight.name);
    }
    return copies;
}

/// The weight of this name or, if that is a tied copy, its original.
Weight& find_original(std::vector<Weight>& weights, const std::string& name) {
    auto found = std::ranges::find(weights, name, &Weight::name);
    if (found == weights.end() && !name.empty())
        found = std::ranges::find(weights, name, &Weight::recovered_name);
    if (found != weights.end()) return found->tie ? find_original(weights, found->tie->to) : *found;

    std::vector<std::string> known;
    for (const Weight& weight : weights) known = names_of(weight, std::move(known));
    throw no_such_weight("--tie", name, known);
}

}  // namespace

std::map<std::string, Tensor> choose_untied(const std::vector<Judged>& tensors, const TieOptions& options) {
    std::map<std::string, Tensor> chosen;
    std::vector<std::string> known;
    for (const Judged& tensor : tensors) {
        const bool is_asked =
            tensor.weight.role != Weight::Role::Constant && is_asked_untied(tensor, options);
        if (tensor.may_be_merged || is_asked) chosen[tensor.weight.name] = tensor.weight.value;
        for (std::string& name : names_of(tensor.weight, tensor.aliases)) known.push_back(std::move(name));
    }
    for (const std::string& pattern : options.untie) {
        if (pattern != "*" && !matches_any(pattern, known)) throw no_such_weight("--untie", pattern, known);
    }
    return chosen;
}

std::vector<std::string> tie_embeddings(std::vector<Judged>& tensors, const TieOptions& options) {
    std::vector<Weight*> tables;
    std::vector<Weight*> factors;
    for (Judged& tensor : tensors) {
        Weight& weight = tensor.weight;
        if (weight.role != Weight::Role::Parameter || weight.value.rank() != 2 ||
            is_asked_untied(tensor, options))
            continue;
        if (tensor.uses & Use::Table) {
            if (!is_uniform(weight.value)) tables.push_back(&weight);
        } else if (tensor.uses & Use::Factor) {
            factors.push_back(&weight);
        }
    }

    std::vector<std::string> notes;
    for (Weight* factor : factors) {
        for (const Weight* table : tables) {
            factor->tie = tie_if_equal(*factor, *table);
            if (!factor->tie) continue;
            notes.push_back(
                fmt::format("{} is a {}copy of the embedding {}, so the two are trained as one (--untie "
                            "keeps them apart)",
                            factor->name, factor->tie->transposed ? "transposed " : "", table->name));
            break;
        }
    }
    return notes;
}

std::vector<std::string> tie_branches(std::vector<Judged>& tensors, const std::map<std::string, Home>& homes,
                                      const TieOptions& options) {
    const auto name_in_branch = [&](const Weight& weight) -> std::optional<std::string> {
        if (weight.role == Weight::Role::Constant) return std::nullopt;
        return homes.at(weight.name).name;
    };
    return tie_by_key(tensors, options, name_in_branch, [](const Weight&) { return true; });
}

std::vector<std::string> tie_repeated_modules(std::vector<Judged>& tensors, const TieOptions& options) {
    const auto name_in_module = [](const Weight& weight) -> std::optional<std::string> {
        if (weight.role != Weight::Role::Parameter || weight.recovered_name.empty()) return std::nullopt;
        return weight.recovered_name;
    };
    return tie_by_key(tensors, options, name_in_module,
                      [](const Weight& weight) { return !weight.tie && !is_uniform(weight.value); });
}

void tie_repeated_calls(std::vector<Judged>& tensors, const OnnxGraph& graph,
                        const std::map<std::string, std::vector<std::string>>& copies,
                        const TieOptions& options) {
    const Dataflow flow(graph);
    std::map<std::string, std::string> keys;
    for (auto [original, names] : copies) {
        const auto tensor =
            std::ranges::find(tensors, original, [](const Judged& t) { return t.weight.name; });
        if (tensor == tensors.end() || is_asked_untied(*tensor, options)) continue;
        names.insert(names.begin(), original);
        const std::vector<std::string> found = parameter_keys(names, flow);
        for (size_t i = 0; i < names.size(); ++i) {
            if (!found[i].empty()) keys[names[i]] = original + " " + found[i];
        }
    }
    const auto key_of = [&](const Weight& weight) {
        const auto key = keys.find(weight.name);
        return key == keys.end() ? std::nullopt : std::optional(key->second);
    };
    tie_by_key(tensors, options, key_of, [](const Weight&) { return true; });
}

void tie_as_asked(std::vector<Weight>& weights, const TieOptions& options) {
    for (const auto& [first, second] : options.tie) {
        Weight& original = find_original(weights, first);
        Weight& copy = find_original(weights, second);
        if (&copy == &original) continue;
        copy.tie = tie_if_equal(copy, original);
        if (!copy.tie) {
            const auto type_of = [](const Tensor& value) {
                return fmt::format("{}{}", value.dtype(), format_extents(value.shape()));
            };
            throw bad_input(
                "--tie: '{}' ({}) and '{}' ({}) differ; only equal or transposed tensors can be tied", first,
                type_of(original.value), second, type_of(copy.value));
        }
        if (original.role == Weight::Role::Constant)
            std::tie(original.role, original.reason) = std::tie(copy.role, copy.reason);
        for (Weight& weight : weights) {
            if (weight.tie && weight.tie->to == copy.name)
                weight.tie = {original.name, weight.tie->transposed != copy.tie->transposed};
            if (weight.tie && weight.tie->to == original.name)
                std::tie(weight.role, weight.reason) = std::tie(original.role, original.reason);
        }
    }
}

}  // namespace ortrain
