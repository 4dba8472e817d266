#pragma once

#include "grad/training_graph.h"

/// What the commands build-grad and inspect share with the library's calls.
namespace ortrain {

struct BuildGradOptions {
    enum class Format : uint8_t { Onnx, OrtArtifacts };

    Format format = Format::Onnx;
    Settings settings;
    OrtOptions ort;

    bool is_for_ort() const { return format == Format::OrtArtifacts; }
};

/// Those that a training graph stores.
void declare(OptionSet& options, Settings& settings);

void declare(OptionSet& options, BuildGradOptions& build);

/// Writes a file or a folder, by the format. Returns what it holds, a sentence each.
Names build_grad(const ModelSource& source, const std::filesystem::path& path,
                 const BuildGradOptions& options, const Log& log);

}  // namespace ortrain
