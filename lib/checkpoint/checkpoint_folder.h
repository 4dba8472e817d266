#pragma once

#include <filesystem>

namespace ortrain {

/// The file within a folder that --checkpoint names.
std::filesystem::path checkpoint_in(const std::filesystem::path& folder);

/// Makes a folder for a run that was given none: "<stem>.checkpoint", or a numbered one where that exists.
std::filesystem::path make_checkpoint_folder(const std::filesystem::path& output);

/// Makes such a folder if need be, and keeps other runs out of it while it lives.
class CheckpointLock {
public:
    explicit CheckpointLock(const std::filesystem::path& folder);
    CheckpointLock(const CheckpointLock&) = delete;
    CheckpointLock& operator=(const CheckpointLock&) = delete;
    ~CheckpointLock();

private:
    int descriptor_ = -1;
};

}  // namespace ortrain
