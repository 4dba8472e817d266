#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

namespace ortrain {

/// The files that a model is published with, such as config.json. They lie in the model's own folder, or in
/// the one above if that is called "onnx".
class ModelFiles {
public:
    ModelFiles() = default;
    explicit ModelFiles(const std::filesystem::path& model);

    /// Empty where there is no such file.
    std::filesystem::path find(std::string_view name) const;

    /// An empty object where there is no such file. One that holds no JSON object is an Error.
    nlohmann::json json(std::string_view name) const;

private:
    std::vector<std::filesystem::path> folders_;
};

}  // namespace ortrain
