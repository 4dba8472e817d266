#pragma once

#include "kernels/cases/cases.h"
#include "program/provider.h"

namespace ortrain::cases {

/// How a provider did on one case.
struct Outcome {
    std::string name;
    std::string fault;  ///< empty if it agrees, and took no fallback that it should not need
    std::vector<DeviceLaunch> launches;
};

/// `stand_in` works out the large cases.
std::vector<Outcome> outcomes_of(Provider& provider, const Cases& cases, Provider& stand_in);

}  // namespace ortrain::cases
