#include "formats/image_tiff.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <span>
#include <vector>

namespace ortrain::decoders {
namespace {

Tiff::Stream& stream_of(thandle_t handle) { return *static_cast<Tiff::Stream*>(handle); }

tmsize_t read_bytes(thandle_t handle, void* to, tmsize_t count) {
    Tiff::Stream& stream = stream_of(handle);
    if (stream.at >= stream.file.size()) return 0;
    const size_t copied = stream.file.copy(static_cast<char*>(to), count, stream.at);
    stream.at += copied;
    return static_cast<tmsize_t>(copied);
}

toff_t seek(thandle_t handle, toff_t offset, int from) {
    Tiff::Stream& stream = stream_of(handle);
    return stream.at = offset + (from == SEEK_CUR ? stream.at : from == SEEK_END ? stream.file.size() : 0);
}

/// Without this, libtiff refuses small uncompressed tiles when it converts their colours. It only reads them.
int map(thandle_t handle, void** start, toff_t* size) {
    const Bytes file = stream_of(handle).file;
    *start = const_cast<char*>(file.data());
    *size = file.size();
    return 1;
}

__attribute__((format(printf, 4, 0))) int keep_failure(TIFF*, void* handle, const char*, const char* format,
                                                       va_list arguments) {
    std::array<char, 200> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    stream_of(handle).failure = text.data();
    return 1;
}

TIFF* open(Tiff::Stream& stream) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 8 * most_pixels);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_failure, &stream);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    return TIFFClientOpenExt(
        "TIFF", "r", &stream, read_bytes, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t handle) { return toff_t{stream_of(handle).file.size()}; },
        map, nullptr, options.get());
}

/// Of the first channel.
template <class Sample>
void invert_grey(Raster<Sample>& image) {
    for (size_t at = 0; at < image.samples.size(); at += image.channels)
        image.samples[at] = image.white - image.samples[at];
}

/// Undoes the multiplication by alpha, which is the last channel.
template <class Sample>
void divide_by_alpha(Raster<Sample>& image) {
    for (size_t at = 0; at < image.samples.size(); at += image.channels) {
        const uint32_t alpha = image.samples[at + image.channels - 1];
        if (alpha == 0) continue;
        for (Sample& level : std::span(&image.samples[at], image.channels - 1))
            level = std::min((level * image.white + alpha / 2) / alpha, image.white);
    }
}

}  // namespace

Tiff::Tiff(Bytes file) : stream_{file} {
    tiff_.reset(open(stream_));
    if (!tiff_) throw failure();
    const ImageSize first = size();
    check_size(first);
    // Smaller pages are previews, and GDAL marks the pixels that have data in a page of their own.
    if (TIFFLastDirectory(tiff_.get()) == 0) {
        if (TIFFReadDirectory(tiff_.get()) == 1 && size() == first &&
            (tag<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_MASK) == 0)
            throw bad_input("it is a TIFF of several pages");
        if (TIFFSetDirectory(tiff_.get(), 0) != 1) throw failure();
    }
    check_kind();
}

Error Tiff::failure() const {
    return bad_input("{}", stream_.failure.empty() ? "it is damaged" : stream_.failure);
}

void Tiff::check_kind() const {
    // What comes first in such a file is a thumbnail.
    if ((tag<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0 ||
        stream_.file.substr(8, 4) == Bytes("CR\2\0", 4))
        throw bad_input("it is a camera's raw file");
    if (tag<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || bits() > 16)
        throw bad_input("it is a TIFF of floats, signed numbers or over 16 bits");
    if (samples() > (tag<uint16_t>(TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_MINISBLACK ? 2 : 4))
        throw bad_input("it is a TIFF of {} bands", samples());
    constexpr int64_t largest_usual_tile = 1 << 22;
    const ImageSize block = block_size();
    check_size(block);
    if (block.height * block.width > std::max(4 * size().height * size().width, largest_usual_tile))
        throw bad_input("its tiles are far larger than itself");
    std::array<char, 1024> reason{};
    if (!is_plain() && TIFFRGBAImageOK(tiff_.get(), reason.data()) == 0) throw bad_input("{}", reason.data());
}

/// A file that does not say has black as 0.
bool Tiff::is_inverted() const {
    uint16_t kind = PHOTOMETRIC_MINISBLACK;
    TIFFGetField(tiff_.get(), TIFFTAG_PHOTOMETRIC, &kind);
    return kind == PHOTOMETRIC_MINISWHITE;
}

bool Tiff::is_indexed() const {
    return tag<uint16_t>(TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_PALETTE && bits() == 8 && samples() == 1;
}

/// Whether its samples are levels of grey, or of red, green and blue, in a Raster's types.
bool Tiff::is_plain() const {
    const uint16_t kind = tag<uint16_t>(TIFFTAG_PHOTOMETRIC);
    return (bits() == 8 || bits() == 16) &&
           (samples() < 3 ? kind <= PHOTOMETRIC_MINISBLACK : kind == PHOTOMETRIC_RGB);
}

/// What its band after the colours is.
uint16_t Tiff::extra_kind() const {
    uint16_t extras = 0;
    uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    return extras == 1 && samples() % 2 == 0 ? *kinds : EXTRASAMPLE_UNSPECIFIED;
}

/// Of a tile, or a strip.
ImageSize Tiff::block_size() const {
    if (TIFFIsTiled(tiff_.get()) != 0)
        return {tag<uint32_t>(TIFFTAG_TILELENGTH), tag<uint32_t>(TIFFTAG_TILEWIDTH)};
    return {std::min<int64_t>(tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), size().height), size().width};
}

Palette Tiff::palette() const {
    std::array<uint16_t*, 3> maps{};
    if (!is_indexed() || TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, maps.data(), &maps[1], &maps[2]) != 1)
        return {};
    Palette colours(256);
    for (size_t at = 0; at < 3 * colours.size(); ++at) colours[at / 3][at % 3] = maps[at % 3][at / 3] >> 8;
    return colours;
}

void Tiff::verify() const {
    TIFF* const tiff = tiff_.get();
    const uint32_t blocks = TIFFIsTiled(tiff) != 0 ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    const uint64_t end = stream_.file.size();
    for (uint32_t block = 0; block < blocks; ++block) {
        const uint64_t start = TIFFGetStrileOffset(tiff, block);
        if (start > end || TIFFGetStrileByteCount(tiff, block) > end - start) throw cut_short();
    }
}

/// A block has every band of its pixels, or else each band has blocks of its own, one band after the other.
template <class Sample>
Raster<Sample> Tiff::read_samples(int64_t channels) const {
    const auto read = TIFFIsTiled(tiff_.get()) != 0 ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    const bool is_planar = tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const int64_t together = is_planar ? 1 : channels;
    Raster<Sample> image(size(), channels);
    Raster<Sample> block(block_size(), is_planar ? 1 : samples());
    const auto [height, width] = image.size;
    uint32_t number = 0;
    const auto read_block = [&](int64_t band, int64_t top, int64_t left) {
        if (read(tiff_.get(), number++, block.row(0), std::ssize(block.samples) * tmsize_t{sizeof(Sample)}) <
            0)
            throw failure();
        for (int64_t y = 0; y < std::min(block.size.height, height - top); ++y) {
            for (int64_t x = 0; x < std::min(block.size.width, width - left); ++x)
                std::copy_n(block.row(y) + x * block.channels, together,
                            image.row(top + y) + (left + x) * channels + band);
        }
    };
    for (int64_t band = 0; band < channels; band += together) {
        for (int64_t top = 0; top < height; top += block.size.height) {
            for (int64_t left = 0; left < width; left += block.size.width) read_block(band, top, left);
        }
    }
    return image;
}

/// A band that is not alpha, such as infrared, is left out.
template <class Sample>
Raster<Sample> Tiff::read_plain(bool keeps_alpha) const {
    const bool has_alpha = keeps_alpha && extra_kind() != EXTRASAMPLE_UNSPECIFIED;
    Raster<Sample> image = read_samples<Sample>((samples() < 3 ? 1 : 3) + (has_alpha ? 1 : 0));
    if (has_alpha && extra_kind() == EXTRASAMPLE_ASSOCALPHA) divide_by_alpha(image);
    if (is_inverted()) invert_grey(image);
    return image;
}

/// Whatever else libtiff can show. It multiplies by alpha, so what is missing is white's share.
Raster8 Tiff::read_colours() const {
    Raster8 image(size(), 3);
    std::vector<uint32_t> pixels(image.samples.size() / 3);
    if (TIFFReadRGBAImageOriented(tiff_.get(), image.size.width, image.size.height, pixels.data(),
                                  tag<uint16_t>(TIFFTAG_ORIENTATION), 1) != 1)
        throw failure();
    uint8_t* to = image.row(0);
    for (const uint32_t pixel : pixels) {
        for (const uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)})
            *to++ = std::min(level + Raster8::white - TIFFGetA(pixel), Raster8::white);
    }
    return image;
}

Image Tiff::decode(const ImageDecoding& how) const {
    if (how.keeps_indices && is_indexed()) return read_samples<uint8_t>(1);
    if (!is_plain()) return read_colours();
    if (bits() == 16) return read_plain<uint16_t>(how.blends_alpha);
    return read_plain<uint8_t>(how.blends_alpha);
}

}  // namespace ortrain::decoders
