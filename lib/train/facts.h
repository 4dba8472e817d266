#pragma once

#include "train/job.h"

/// What two runs must share to be one: the ranks of a launch, or a run and the checkpoint that it resumes.
namespace ortrain {

/// By what the user would call each, such as "--seed" or "the data". Checkpoints store them, so neither a key
/// nor the way that its value is written may change.
using Facts = std::map<std::string, std::string>;

/// The model, what is trained, and the kind of optimizer. It reads every weight.
Facts facts_of(const Steps& steps);

/// Those, and whatever decides which examples each step sees. It reads all the data.
Facts facts_of(const Job& job);

/// Those that an identity names, if they are not the model's own.
std::vector<LossKind> losses_in(const Facts& identity);

/// What may change in the middle of a run, beside its Recipe.
Facts tuning_of(const Job& job);

/// Its size and a hash of all that it computes. It reads every weight.
std::string describe_model(const OnnxGraph& graph);

/// "--seed is 1 here but 2 there; ...", over the keys that both have. Empty where they agree.
std::string differences(const Facts& here, const Facts& there, std::string_view here_name,
                        std::string_view there_name);

/// A mebibyte at a time, so that a mapped tensor never takes more memory than that.
uint64_t hash_in_pieces(const Tensor& tensor, uint64_t before = 0);

/// "none" where it is unset.
template <class T>
std::string as_fact(const std::optional<T>& value) {
    return value ? fmt::format("{}", *value) : "none";
}

}  // namespace ortrain
