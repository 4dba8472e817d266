#pragma once

#include "data/encoders/feature_settings.h"
#include "data/encoders/image_settings.h"
#include "data/encoders/label_settings.h"
#include "data/encoders/sound_settings.h"
#include "data/encoders/text_settings.h"
#include "data/needs.h"
#include "data/sources/source_settings.h"

namespace ortrain {

/// How to make examples of a user's files. Whatever is left unset comes from `preprocessing`, or is guessed.
struct DataOptions : SourceOptions, LabelOptions, FeatureOptions, TextOptions, ImageOptions, SoundOptions {
    /// What reading the training data settled, as Dataset::preprocessing() gave it. Empty at first.
    std::string preprocessing;

    /// For resuming a checkpoint of version 1, whose run took nothing from the model or the files beside it.
    bool as_version_1 = false;

    /// Likewise for one whose run knew neither chat templates nor any layout of conversations but "messages".
    bool as_before_chat_templates = false;

    /// The share that is to be set aside, for an encoder whose examples have an order in time.
    std::optional<double> validation_split;

    int threads = 0;  ///< for reading; 0 is every core that the process may use

    Names all_given_flags() const;
};

/// All but --augment, which only training takes.
void declare(OptionSet& set, DataOptions& options);

}  // namespace ortrain
