#pragma once

#include "train/examples.h"

/// Reading examples with their numbers scaled as the model wants them. That is settled by a flag, else by the
/// model's record, the files beside it, its graph, and last by its weights and the data.
namespace ortrain {

struct ExampleSource {
    std::filesystem::path path;
    DataUse use = DataUse::Training;
    bool with_labels = true;
    bool is_first = true;  ///< later data is read as the first was
};

/// `format.preprocessing` is what has been settled so far, and gains what this settles.
Examples read_examples(const Task& task, const Sizes& sizes, const ExampleSource& source, DataOptions& format,
                       const Log& log);

}  // namespace ortrain
