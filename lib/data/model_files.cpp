#include "data/model_files.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"
#include "base/files.h"

namespace ortrain {
namespace {

/// Python writes NaN and Infinity, which JSON lacks. No setting that is read here can be either.
std::string without_non_finite(std::string_view text) {
    std::string json;
    bool quoted = false;
    while (!text.empty()) {
        constexpr std::array<std::string_view, 3> words{"NaN", "Infinity", "-Infinity"};
        const auto word = std::ranges::find_if(
            words, [&](std::string_view each) { return !quoted && text.starts_with(each); });
        const std::string_view taken =
            word != words.end() ? *word : text.substr(0, text.front() == '\\' ? 2 : 1);
        quoted ^= taken == "\"";
        json += word != words.end() ? "null" : taken;
        text.remove_prefix(taken.size());
    }
    return json;
}

}  // namespace

namespace fs = std::filesystem;

ModelFiles::ModelFiles(const fs::path& model) : folders_{model.parent_path()} {
    if (const fs::path folder = fs::absolute(model).lexically_normal().parent_path();
        folder.filename() == "onnx")
        folders_.push_back((model.parent_path() / "..").lexically_normal());
}

fs::path ModelFiles::find(std::string_view name) const {
    for (const fs::path& folder : folders_) {
        if (std::error_code ignored; fs::is_regular_file(folder / name, ignored)) return folder / name;
    }
    return {};
}

nlohmann::json ModelFiles::json(std::string_view name) const {
    const fs::path path = find(name);
    if (path.empty()) return nlohmann::json::object();
    try {
        return nlohmann::json::parse(without_non_finite(MappedFile(path).text()))
            .get<nlohmann::json::object_t>();
    } catch (const nlohmann::json::exception& failure) {
        throw bad_input("{} lies beside the model, but is no JSON object ({}); mend it, or move it away",
                        path.string(), json_reason(failure));
    }
}

}  // namespace ortrain
