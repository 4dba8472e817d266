#pragma once

#include "checkpoint/manifest.h"
#include "checkpoint/whole_state.h"

/// One safetensors file, as docs/checkpoints.md describes it. It does not depend on the number of ranks.
namespace ortrain {

/// In the file's metadata.
constexpr const char* manifest_key = "ortrain.manifest";

struct Checkpoint {
    std::filesystem::path path;
    Manifest manifest;
    Arrays tensors;  ///< mapped, by StateEntry::key

    /// Reads all of it, for the checksum. A damaged file is an Error that names it.
    static Checkpoint open(const std::filesystem::path& path);

    /// The same without reading the tensors, for a file that is to be opened later.
    static Checkpoint peek(const std::filesystem::path& path);

    /// One of another run is an Error that says what differs.
    void check_identity(const Fingerprint& identity) const;

    /// Where there is no identity to go by: one with a tensor that the programs lack is an Error.
    void check_is_whole_in(const ProgramCache& programs) const;

    /// Gives a TrainState its weights, optimizer state and progress. A frozen weight that the checkpoint
    /// lacks goes back to the model's own. After an Error nothing has changed.
    void restore(TrainState& state) const;
};

/// Whole or not at all, with the state's own progress. All ranks call it, and the first writes.
void write_checkpoint(const std::filesystem::path& path, TrainState& state, Manifest manifest);

}  // namespace ortrain
