#include "data/options.h"

namespace ortrain {

Names DataOptions::all_given_flags() const {
    Names flags;
    for (const Names& more :
         {ImageOptions::given_flags(), LabelOptions::given_flags(), FeatureOptions::given_flags(),
          TextOptions::given_flags(), SourceOptions::given_flags(), SoundOptions::given_flags()})
        flags.insert(flags.end(), more.begin(), more.end());
    return flags;
}

void declare(OptionSet& set, DataOptions& options) {
    declare(set, static_cast<LabelOptions&>(options));
    declare(set, static_cast<FeatureOptions&>(options));
    declare(set, static_cast<SourceOptions&>(options));
    declare(set, static_cast<TextOptions&>(options));
    declare(set, static_cast<ImageOptions&>(options));
    declare(set, static_cast<SoundOptions&>(options));
}

}  // namespace ortrain
