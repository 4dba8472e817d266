#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace ortrain {

/// Of one file, over all its channels, and again once it is resampled. More are refused before any is
/// decoded.
constexpr int64_t most_samples = int64_t{1} << 27;

constexpr int64_t lowest_sample_rate = 50;
constexpr int64_t highest_sample_rate = 1'000'000;

/// Also of the formats that ortrain cannot decode.
bool has_sound_extension(const std::filesystem::path& path);

struct SoundFacts {
    int64_t frames = 0;
    int64_t rate = 0;

    /// How many samples it has at another rate. Too many are an Error.
    int64_t length_at(int64_t other_rate) const;
};

/// Reads the header. An Error gives the reason alone.
SoundFacts inspect_sound(const std::filesystem::path& path);

/// At most so many of its first samples at that rate, with the channels averaged. Integers come to lie from
/// -1 to 1.
std::vector<float> decode_sound(const std::filesystem::path& path, int64_t rate, int64_t most);

}  // namespace ortrain
