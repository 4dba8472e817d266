#pragma once

#include <webp/decode.h>

#include "formats/image_decoder.h"

namespace ortrain::decoders {

class Webp {
public:
    explicit Webp(Bytes file);

    ImageSize size() const { return {features_.height, features_.width}; }
    Orientation orientation() const;
    static bool has_16_bits() { return false; }
    bool is_lossy() const { return features_.format != 2; }
    static int64_t bytes_per_pixel() {
        return 12;
    }  ///< a lossless file is unpacked whole, and then converted
    static Palette palette() { return {}; }
    void verify() const;
    Image decode(const ImageDecoding& how) const;

private:
    Bytes file_;
    WebPBitstreamFeatures features_{};
};

}  // namespace ortrain::decoders
