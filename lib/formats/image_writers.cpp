#include "formats/image_writers.h"

#include <png.h>
#include <turbojpeg.h>

#include <bit>
#include <memory>
#include <span>

#include "base/error.h"

namespace ortrain {
namespace {

// libpng leaves by longjmp when it fails, so nothing here may have a destructor.
template <class Sample>
bool write_png(png_structp png, png_infop info, const Raster<Sample>& image,
               std::span<const png_color> palette) {
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    png_set_IHDR(png, info, image.size.width, image.size.height, 8 * sizeof(Sample),
                 !palette.empty()      ? PNG_COLOR_TYPE_PALETTE
                 : image.channels == 1 ? PNG_COLOR_TYPE_GRAY
                                       : PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (!palette.empty()) png_set_PLTE(png, info, palette.data(), static_cast<int>(palette.size()));
    png_write_info(png, info);
    if (std::endian::native == std::endian::little) png_set_swap(png);
    for (int64_t y = 0; y < image.size.height; ++y)
        png_write_row(png, reinterpret_cast<png_const_bytep>(image.row(y)));
    png_write_end(png, nullptr);
    return true;
}

void append(png_structp png, png_bytep bytes, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
}

}  // namespace

template <class Sample>
std::string encode_png(const Raster<Sample>& image, const Palette& palette) {
    std::vector<png_color> colours;
    for (const auto& [red, green, blue] : palette) colours.push_back({red, green, blue});
    std::string file;
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &file, append, [](png_structp) {});
    const bool is_written = info != nullptr && write_png(png, info, image, colours);
    png_destroy_write_struct(&png, &info);
    if (is_written) return file;
    throw over_limit("an image of {} x {} is too large for a PNG file", image.size.width, image.size.height);
}

template std::string encode_png(const Raster8&, const Palette&);
template std::string encode_png(const Raster16&, const Palette&);

std::string encode_jpeg(const Raster8& image) {
    const std::unique_ptr<void, void (*)(tjhandle)> encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
    if (!encoder) throw std::bad_alloc();
    const bool is_grey = image.channels == 1;
    tj3Set(encoder.get(), TJPARAM_QUALITY, 92);
    tj3Set(encoder.get(), TJPARAM_SUBSAMP, is_grey ? TJSAMP_GRAY : TJSAMP_444);
    uint8_t* bytes = nullptr;
    size_t size = 0;
    const int status =
        tj3Compress8(encoder.get(), image.row(0), static_cast<int>(image.size.width), 0,
                     static_cast<int>(image.size.height), is_grey ? TJPF_GRAY : TJPF_RGB, &bytes, &size);
    const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, tj3Free);
    if (status != 0) throw over_limit("cannot write a JPEG: {}", tj3GetErrorStr(encoder.get()));
    return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace ortrain
