#pragma once

#include <filesystem>
#include <functional>
#include <set>

/// Which external data files belong to which model. Nothing here maps a model or holds its tensors.
namespace ortrain {

using Paths = std::set<std::filesystem::path>;

/// The first of `<model>.data`, `<model>.1.data` and so on that is not taken.
std::filesystem::path external_data_name(const std::filesystem::path& model,
                                         const std::function<bool(const std::filesystem::path&)>& is_taken);

/// The files with such names that the model reads. None where it is missing or no model.
Paths own_external_data(const std::filesystem::path& model);

/// The model's external data files that no other model in its folder reads, as a renamed or copied one would.
Paths unshared_external_data(const std::filesystem::path& model);

/// Renames a model within its folder, and its own external data after it. At every moment one of the two
/// names is a whole model.
void rename_model(const std::filesystem::path& from, const std::filesystem::path& to);

/// Whether anything has this name, be it a broken link.
bool is_taken(const std::filesystem::path& name);

}  // namespace ortrain
