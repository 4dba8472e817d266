#pragma once

#include <filesystem>
#include <map>

#include "onnx/model.h"

/// Models in folders, as Hugging Face and Optimum lay them out.
namespace ortrain {

/// A model as the user named it.
struct ModelSource {
    Model model;
    std::filesystem::path folder;   ///< empty where a file was named
    std::filesystem::path decoder;  ///< where the model is joined from that file and an encoder's

    static ModelSource open(const std::filesystem::path& path,
                            Model (*load)(const std::filesystem::path&) = Model::load);
};

/// By a file's path within its folder, the JSON object whose entries are to replace or join that file's. A
/// null entry is removed.
using ConfigChanges = std::map<std::string, std::string>;

/// Brings config.json's classes up to date, for a head with that many outputs. They may have no names.
ConfigChanges class_changes(int64_t outputs, const std::vector<std::string>& names,
                            const std::string& problem_type);

/// A folder that gets the layout of a source's.
class OutputFolder {
public:
    OutputFolder(ModelSource source, std::filesystem::path path)
        : source_(std::move(source)), path_(std::move(path)) {}

    std::filesystem::path model_file() const;

    /// Empty unless the source has one.
    std::filesystem::path decoder_file() const;

    /// Makes the folder. One that holds other weights is an Error, since they would pass for the trained
    /// ones.
    void prepare() const;

    /// Copies the configuration, the tokenizer and the licence. No weights come along, and none of the user's
    /// other files.
    void write_files(const ConfigChanges& changes) const;

private:
    ModelSource source_;
    std::filesystem::path path_;
};

}  // namespace ortrain
