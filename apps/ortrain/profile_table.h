#pragma once

#include "engine/profile.h"

namespace ortrain::cli {

/// Tables of a step's time by kind of kernel, by the model's node and by kernel, with rates against the
/// peaks.
std::string format_profile(const Profile& profile, const std::optional<Peaks>& peaks);

}  // namespace ortrain::cli
