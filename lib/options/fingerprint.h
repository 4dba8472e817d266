#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ortrain {

/// What two runs must share to be one: the ranks of a launch, or a run and the checkpoint that it resumes.
/// Its keys are what the user would call each thing, such as "--seed" or "the data". Checkpoints store it, so
/// neither a key nor the way that its value is written may change.
using Fingerprint = std::map<std::string, std::string>;

/// "--seed is 1 here but 2 there; ...", over the keys that both have. Empty where they agree.
std::string differences(const Fingerprint& here, const Fingerprint& there, std::string_view here_name,
                        std::string_view there_name);

}  // namespace ortrain
