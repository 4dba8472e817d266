#pragma once

#include <array>
#include <map>
#include <string>

#include "onnx/file/stored.h"

namespace ortrain {

/// The two files that Optimum exports for a model such as T5. They are joined into one graph to be trained,
/// and parted again to be saved.
class EncoderDecoder {
public:
    EncoderDecoder(StoredModel encoder, StoredModel decoder);

    const std::filesystem::path& decoder_path() const { return decoder_.path; }

    /// It has the encoder's inputs, then the decoder's own, and the decoder's outputs. A matrix that both
    /// files hold is there once. Any other name that both use gets "decoder_" before it in the decoder.
    StoredModel joined() const;

    /// The encoder and the decoder within such a model, which may have been edited since.
    std::array<StoredModel, 2> parted(const StoredModel& joined) const;

private:
    using Renaming = std::map<std::string, std::string>;

    void connect_inputs();
    void share_matrices();
    void avoid_clashes();

    StoredModel encoder_;
    StoredModel decoder_;
    Renaming shared_;   ///< the encoder's name for each value that the decoder takes from it
    Renaming renamed_;  ///< those, and the names that would clash
};

}  // namespace ortrain
