#pragma once

#include "inputs/examples.h"

namespace ortrain {

/// Reads a task's data, with its numbers scaled as the model wants them. That is settled once: by a flag,
/// else by the model's record, the files beside it, its graph, and last by its weights and the first data.
class ExampleReader {
public:
    /// It reads the model's signature. Without labels, the data is only to be predicted on.
    ExampleReader(TaskPtr task, Sizes sizes, DataOptions format, bool with_labels = true);

    /// Says what was guessed. Later data is read as the first was.
    Examples read(const std::filesystem::path& path, DataUse use, const Log& log);

    /// What has been settled so far.
    const std::string& preprocessing() const { return format_.preprocessing; }

private:
    class Attempt;

    Examples read_with_columns_scaled(const std::filesystem::path& path, DataUse use, const Log& log) const;

    TaskPtr task_;
    Sizes sizes_;
    DataOptions format_;
    bool with_labels_;
    DataNeeds needs_;
    bool is_first_ = true;
};

}  // namespace ortrain
