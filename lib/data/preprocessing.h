#pragma once

#include "data/encoders/feature_settings.h"
#include "data/encoders/image_settings.h"
#include "data/encoders/label_settings.h"
#include "data/encoders/series_settings.h"
#include "data/encoders/sound_settings.h"
#include "data/encoders/text_settings.h"
#include "data/sources/source_settings.h"

namespace ortrain {

/// What each encoder settled on the training data. A trained model carries it, as docs/data.md describes.
struct Preprocessing : SourceState, LabelState {
    std::optional<ImageTransform> image;
    Features features;
    std::optional<TextState> text;
    std::optional<SoundTransform> sound;
    Names alphabet;  ///< of a CTC model, by class
    std::optional<SeriesState> series;

    /// Nothing is settled where the text is empty. A damaged one is an Error, and a later version
    /// Unsupported.
    static Preprocessing parse(std::string_view text);
    std::string to_json() const;

    /// The part that a checkpoint holds its data to: version 1's fields, as that wrote them, and how sounds
    /// are read. The others show in the examples themselves.
    std::string fingerprinted() const;
};

}  // namespace ortrain
