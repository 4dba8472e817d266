#include "model/folder.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/glob.h"
#include "data/model_files.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::array published_files{
    "*config.json",   "config_*.json",     "modules.json",    "tokenizer.*", "special_tokens_map.json",
    "vocab.*",        "added_tokens.json", "merges.txt",      "*.model",     "chat_template.*",
    "tool_use.jinja", "LICENSE*",          "normalizer.json", "NOTICE*"};
constexpr std::array weight_files{"model*.safetensors", "pytorch_model*.bin", "model*.onnx",
                                  "encoder_model*.onnx", "decoder*_model*.onnx"};
constexpr std::array subfolders{"", "onnx", "1_Pooling", "additional_chat_templates"};

/// Relative to the folder.
std::vector<fs::path> files_in(const fs::path& folder, std::span<const char* const> patterns) {
    std::vector<fs::path> found;
    for (const fs::path subfolder : subfolders) {
        std::error_code absent;
        for (const fs::directory_entry& entry : fs::directory_iterator(folder / subfolder, absent)) {
            const auto matches = [&](const char* glob) {
                return matches_glob(glob, entry.path().filename().string());
            };
            if (entry.is_regular_file() && std::ranges::any_of(patterns, matches))
                found.push_back(subfolder / entry.path().filename());
        }
    }
    return found;
}

/// The merged one comes first, since it alone serves with a cache and without.
fs::path decoder_beside(const fs::path& encoder) {
    for (const char* name : {"decoder_model_merged.onnx", "decoder_model.onnx"}) {
        if (exists(encoder.parent_path() / name)) return encoder.parent_path() / name;
    }
    throw bad_input(
        "{} has no decoder_model.onnx or decoder_model_merged.onnx beside it; download one of them",
        encoder.string());
}

fs::path model_in(const fs::path& folder) {
    for (const char* name :
         {"model.onnx", "onnx/model.onnx", "encoder_model.onnx", "onnx/encoder_model.onnx"}) {
        if (exists(folder / name)) return folder / name;
    }
    const std::vector<fs::path> others = files_in(folder, std::array{"*.onnx"});
    throw bad_input("{} is a folder with no model.onnx or onnx/model.onnx; {}", folder.string(),
                    others.empty() ? "export the model to ONNX, or download its onnx/ folder too"
                                   : "name a file, such as " + (folder / std::ranges::min(others)).string());
}

void write_file(const fs::path& path, std::string_view contents) {
    create_directories(path.parent_path());
    AtomicFile file(path);
    file.write(contents);
    file.commit();
}

}  // namespace

ModelSource ModelSource::open(const fs::path& path, Model (*load)(const fs::path&)) {
    if (std::error_code ignored; !is_directory(path, ignored)) return {load(path)};
    const fs::path file = model_in(path);
    if (file.filename() != "encoder_model.onnx") return {load(file), path};
    const fs::path decoder = decoder_beside(file);
    return {Model::join(load(file), load(decoder)), path, decoder};
}

ConfigChanges class_changes(int64_t outputs, const std::vector<std::string>& names,
                            const std::string& problem_type) {
    Json changes{{"num_labels", nullptr}, {"_num_labels", nullptr}};
    if (!problem_type.empty()) changes["problem_type"] = problem_type;
    for (int64_t i = 0; i < outputs; ++i) {
        // One output stands for the second of two classes.
        const std::string name = std::ssize(names) == outputs        ? names[i]
                                 : outputs == 1 && names.size() == 2 ? names[1]
                                                                     : fmt::format("LABEL_{}", i);
        changes["id2label"][std::to_string(i)] = name;
        changes["label2id"][name] = i;
    }
    return {{"config.json", changes.dump(-1, ' ', false, Json::error_handler_t::replace)}};
}

fs::path OutputFolder::model_file() const {
    return path_ / source_.model.path().lexically_relative(source_.folder);
}

fs::path OutputFolder::decoder_file() const {
    return source_.decoder.empty() ? fs::path() : model_file().replace_filename(source_.decoder.filename());
}

void OutputFolder::prepare() const {
    if (exists(path_) && !is_directory(path_))
        throw bad_input("{} is a file, but a model's folder is written as a folder; give -o another name",
                        path_.string());
    for (const fs::path& name : files_in(path_, weight_files)) {
        if (path_ / name == model_file() || path_ / name == decoder_file()) continue;
        throw bad_input("{} would be taken for the trained model; move it away, or give -o another folder",
                        (path_ / name).string());
    }
    create_directories(model_file().parent_path());
}

void OutputFolder::write_files(const ConfigChanges& changes) const {
    for (const fs::path& name : files_in(source_.folder, published_files)) {
        if (!changes.contains(name.string()))
            write_file(path_ / name, MappedFile(source_.folder / name).text());
    }
    for (const auto& [name, entries] : changes) {
        Json config = ModelFiles(source_.folder / "model.onnx").json(name);
        const Json changed = Json::parse(entries);
        for (const auto& [key, value] : changed.items()) {
            config.erase(key);
            if (!value.is_null()) config[key] = value;
        }
        write_file(path_ / name, config.dump(2) + "\n");
    }
}

}  // namespace ortrain
