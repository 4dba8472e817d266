#pragma once

#include "train/manifest.h"
#include "train/whole_state.h"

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
    void check_identity(const Facts& identity) const;

    /// Gives a session its weights, optimizer state and progress. A frozen weight that the checkpoint lacks
    /// goes back to the model's own. After an Error nothing has changed.
    void restore(Session& session) const;
};

/// Whole or not at all, with the session's own progress. All ranks call it, and the first writes.
void write_checkpoint(const std::filesystem::path& path, Session& session, Manifest manifest);

}  // namespace ortrain
