#include "data/model_files.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"
#include "base/files.h"
#include "data/python_json.h"

namespace ortrain {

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
        // No setting that is read here can be infinite.
        return nlohmann::json::parse(with_null_for({"NaN", "Infinity", "-Infinity"}, MappedFile(path).text()))
            .get<nlohmann::json::object_t>();
    } catch (const nlohmann::json::exception& failure) {
        throw bad_input("{} lies beside the model, but is no JSON object ({}); mend it, or move it away",
                        path.string(), json_reason(failure));
    }
}

}  // namespace ortrain
