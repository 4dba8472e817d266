#pragma once

#include "formats/image_decoder.h"

namespace ortrain::decoders {

/// With any of Windows's headers: a palette, whose indices may be in runs, or colours in bit fields.
class Bmp {
public:
    explicit Bmp(Bytes file);

    ImageSize size() const { return size_; }
    static Orientation orientation() { return {}; }
    static bool has_16_bits() { return false; }
    static bool is_lossy() { return false; }
    static int64_t bytes_per_pixel() { return 7; }  ///< with alpha, and blended
    Palette palette() const;
    void verify() const;
    Image decode(const ImageDecoding& how) const;

private:
    int64_t field(size_t at, size_t bytes = 4) const;
    bool has_palette() const { return bits_ <= 8; }
    bool has_runs() const;
    int64_t row_bytes() const;
    int64_t upright(int64_t row) const { return is_top_down_ ? row : size_.height - 1 - row; }

    /// Of red, green, blue and alpha. That of alpha may be 0.
    std::array<uint32_t, 4> masks() const;

    Raster8 read_indices() const;
    Raster8 read_runs() const;
    Raster8 read_colours(bool keeps_alpha) const;

    Bytes file_;
    Bytes pixels_;
    ImageSize size_;
    int64_t bits_ = 0;
    bool is_top_down_ = false;
};

}  // namespace ortrain::decoders
