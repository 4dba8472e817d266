#pragma once

#include <tiffio.h>

#include <memory>
#include <string>

#include "formats/image_decoder.h"

namespace ortrain::decoders {

/// The first page, in any compression that libtiff knows.
class Tiff {
public:
    explicit Tiff(Bytes file);
    Tiff(const Tiff&) = delete;
    Tiff& operator=(const Tiff&) = delete;

    ImageSize size() const { return {tag<uint32_t>(TIFFTAG_IMAGELENGTH), tag<uint32_t>(TIFFTAG_IMAGEWIDTH)}; }
    Orientation orientation() const { return Orientation::numbered(tag<uint16_t>(TIFFTAG_ORIENTATION)); }
    bool has_16_bits() const { return is_plain() && bits() == 16; }
    bool is_lossy() const { return tag<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG; }
    int64_t bytes_per_pixel() const { return bits() == 16 ? 24 : 12; }  ///< one strip may hold it all
    Palette palette() const;
    void verify() const;
    Image decode(const ImageDecoding& how) const;

    /// What libtiff's callbacks see.
    struct Stream {
        Bytes file;
        uint64_t at = 0;
        std::string failure;
    };

private:
    /// Zero where it is absent, and has no default.
    template <class Number>
    Number tag(uint32_t name) const {
        Number number = 0;
        TIFFGetFieldDefaulted(tiff_.get(), name, &number);
        return number;
    }

    int64_t bits() const { return tag<uint16_t>(TIFFTAG_BITSPERSAMPLE); }
    int64_t samples() const { return tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL); }
    bool is_indexed() const;
    bool is_inverted() const;
    bool is_plain() const;
    uint16_t extra_kind() const;
    ImageSize block_size() const;
    void check_kind() const;
    Error failure() const;

    template <class Sample>
    Raster<Sample> read_samples(int64_t channels) const;
    template <class Sample>
    Raster<Sample> read_plain(bool keeps_alpha) const;
    Raster8 read_colours() const;

    Stream stream_;
    std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace ortrain::decoders
