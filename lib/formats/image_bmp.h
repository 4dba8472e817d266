#pragma once

#include <string>

#include "formats/image_decoder.h"

namespace ortrain::decoders {

/// Uncompressed, with 8, 24 or 32 bits a pixel.
class Bmp {
public:
    explicit Bmp(Bytes file);

    ImageSize size() const { return size_; }
    static Orientation orientation() { return {}; }
    static bool has_16_bits() { return false; }
    static bool is_lossy() { return false; }
    static int64_t bytes_per_pixel() { return 10; }  ///< a copy of the file, the library's pixels, and ours
    static Palette palette() { return {}; }
    void verify() const;
    Image decode(const ImageDecoding& how) const;

private:
    int64_t field(size_t at, size_t bytes = 4) const;
    std::string plain_header() const;

    Bytes file_;
    ImageSize size_;
    bool is_top_down_ = false;
};

}  // namespace ortrain::decoders
