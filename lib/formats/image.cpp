#include "formats/image.h"

#include <png.h>
#include <turbojpeg.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "base/sizes.h"
#include "formats/image_alpha.h"
#include "formats/image_bmp.h"
#include "formats/image_formats.h"
#include "formats/image_tiff.h"
#include "formats/image_webp.h"

namespace ortrain {
namespace {

using namespace decoders;

template <class Sample>
Raster<Sample> grey_of(const Raster<Sample>& colour) {
    Raster<Sample> grey(colour.size, 1);
    for (size_t at = 0; at < grey.samples.size(); ++at) grey.samples[at] = luma(&colour.samples[3 * at]);
    return grey;
}

/// Adobe stores how much of each ink is absent.
Raster8 without_inks(const Raster8& inks) {
    Raster8 colour(inks.size, 3);
    for (size_t at = 0; at < colour.samples.size(); ++at) {
        const uint8_t* pixel = &inks.samples[at / 3 * 4];
        colour.samples[at] = (pixel[at % 3] * pixel[3] + 127) / 255;
    }
    return colour;
}

class Jpeg {
public:
    explicit Jpeg(Bytes file) : file_(file), decoder_(new_decoder()) {
        find_scan();
        check(
            [&](tjhandle decoder) { return tj3DecompressHeader(decoder, unsigned_data(file), file.size()); });
        check_size(size());
        if (get(TJPARAM_PRECISION) != 8) throw bad_input("it is a JPEG of {} bits", get(TJPARAM_PRECISION));
    }

    ImageSize size() const { return {get(TJPARAM_JPEGHEIGHT), get(TJPARAM_JPEGWIDTH)}; }
    Orientation orientation() const { return orientation_; }
    static bool has_16_bits() { return false; }
    bool is_lossy() const { return get(TJPARAM_LOSSLESS) != 1; }
    static Palette palette() { return {}; }

    /// A file of several scans keeps all of its coefficients until the last.
    int64_t bytes_per_pixel() const {
        const bool is_one_scan =
            get(TJPARAM_PROGRESSIVE) != 1 && number_at(file_, scan_ + 4, 1) == channels();
        return channels() * (is_one_scan ? 1 : 3) + 3;
    }

    void verify() const {
        if (file_.find("\xFF\xD9", scan_) == Bytes::npos) throw cut_short();
    }

    Image decode(const ImageDecoding& how) const {
        const ImageSize at_least = how.at_least;
        const auto [height, width] = size();
        int reduction = get(TJPARAM_LOSSLESS) == 1 ? 1 : 8;
        while (reduction > 1 && (height / reduction < at_least.height || width / reduction < at_least.width))
            reduction /= 2;
        Raster8 image({divide_up(height, reduction), divide_up(width, reduction)}, channels());
        const int format = channels() == 1 ? TJPF_GRAY : channels() == 3 ? TJPF_RGB : TJPF_CMYK;
        check([&](tjhandle decoder) {
            tj3SetScalingFactor(decoder, {1, reduction});
            return tj3Decompress8(decoder, unsigned_data(file_), file_.size(), image.row(0), 0, format);
        });
        if (format == TJPF_CMYK) return without_inks(image);
        return image;
    }

private:
    using Decoder = std::unique_ptr<void, void (*)(tjhandle)>;

    static Decoder new_decoder() {
        Decoder decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
        if (!decoder) throw std::bad_alloc();
        tj3Set(decoder.get(), TJPARAM_SCANLIMIT, 500);  // each takes a pass over the image
        return decoder;
    }

    int get(int parameter) const { return tj3Get(decoder_.get(), parameter); }

    int64_t channels() const {
        const int space = get(TJPARAM_COLORSPACE);
        return space == TJCS_GRAY ? 1 : space == TJCS_CMYK || space == TJCS_YCCK ? 4 : 3;
    }

    /// Cameras write many harmless faults, and the decoder gets past them with a warning. But it also calls a
    /// failure a warning if one came before. Its message is then no longer that of the first warning.
    template <class Call>
    void check(const Call& call) const {
        if (call(decoder_.get()) == 0) return;
        const std::string reason = tj3GetErrorStr(decoder_.get());
        if (tj3GetErrorCode(decoder_.get()) == TJERR_WARNING) {
            const Decoder strict = new_decoder();
            tj3Set(strict.get(), TJPARAM_STOPONWARNING, 1);
            call(strict.get());
            if (reason == tj3GetErrorStr(strict.get())) return;
        }
        throw bad_input("{}", reason);
    }

    void find_scan() {
        for (size_t at = 2; (at = file_.find('\xFF', at)) != Bytes::npos && at + 4 <= file_.size();) {
            const size_t marker = number_at(file_, at + 1, 1);
            const size_t length = marker == 0xFF || marker == 0 ? 0 : number_at(file_, at + 2, 2);
            if (marker == 0xDA) {
                scan_ = at;
                return;
            }
            if (const Bytes segment = file_.substr(at + 4, length);
                marker == 0xE1 && segment.starts_with(Bytes("Exif\0\0", 6)))
                orientation_ = Orientation::of(segment.substr(6));
            at += length == 0 ? 1 : 2 + length;
        }
        throw cut_short();
    }

    Bytes file_;
    Decoder decoder_;
    Orientation orientation_;
    size_t scan_ = 0;
};

/// One run of libpng, which leaves by longjmp when it fails.
class PngDecoder {
public:
    PngDecoder(Bytes file, bool keeps_indices) : rest_(file), keeps_indices_(keeps_indices) {
        png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {});
        info_ = png_create_info_struct(png_);
        png_set_read_fn(png_, this, supply);
    }
    PngDecoder(const PngDecoder&) = delete;
    PngDecoder& operator=(const PngDecoder&) = delete;
    ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

    /// With alpha, if the image has a channel for it.
    template <class Sample>
    void decode(Raster<Sample>& image) {
        if (info_ == nullptr) throw std::bad_alloc();
        if (setjmp(png_jmpbuf(png_)) != 0) throw bad_input("{}", failure_);
        read(image);
    }

private:
    // Nothing here may have a destructor.
    template <class Sample>
    void read(Raster<Sample>& image) {
        png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr,
                                    -1);  // text may inflate without end
        png_read_info(png_, info_);
        keeps_indices_ ? png_set_packing(png_) : png_set_expand(png_);
        if (sizeof(Sample) == 1) png_set_strip_16(png_);
        if (sizeof(Sample) == 2 && std::endian::native == std::endian::little) png_set_swap(png_);
        if (image.channels % 2 == 1) {
            png_set_strip_alpha(png_);
        } else {
            png_set_add_alpha(png_, Raster<Sample>::white, PNG_FILLER_AFTER);  // libpng drops a faulty tRNS
        }
        const int passes = png_set_interlace_handling(png_);
        png_read_update_info(png_, info_);
        if (png_get_rowbytes(png_, info_) != image.size.width * image.channels * sizeof(Sample))
            png_error(png_, "its header is damaged");
        for (int pass = 0; pass < passes; ++pass) {
            for (int64_t y = 0; y < image.size.height; ++y)
                png_read_row(png_, reinterpret_cast<png_bytep>(image.row(y)), nullptr);
        }
    }

    static void supply(png_structp png, uint8_t* to, size_t count) {
        Bytes& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
        if (count > rest.size()) png_error(png, "it is cut short");
        std::memcpy(to, rest.data(), count);
        rest.remove_prefix(count);
    }

    static void fail(png_structp png, const char* reason) {
        static_cast<PngDecoder*>(png_get_error_ptr(png))->failure_ = reason;
        png_longjmp(png, 1);
    }

    Bytes rest_;
    bool keeps_indices_;
    std::string failure_;
    png_structp png_ = nullptr;
    png_infop info_ = nullptr;
};

class Png {
public:
    explicit Png(Bytes file) : file_(file) {
        for_each_chunk([&](Bytes chunk, size_t) {
            if (chunk.starts_with("eXIf")) orientation_ = Orientation::of(chunk.substr(4));
            if (chunk.starts_with("PLTE")) palette_ = chunk.substr(4);
            has_colour_key_ |= chunk.starts_with("tRNS");
        });
        if (file.substr(12, 4) != "IHDR") throw bad_input("it has no header");
        check_size(size());
    }

    ImageSize size() const {
        return {static_cast<int64_t>(number_at(file_, 20, 4)), static_cast<int64_t>(number_at(file_, 16, 4))};
    }
    Orientation orientation() const { return orientation_; }
    bool has_16_bits() const { return number_at(file_, 24, 1) == 16; }
    static bool is_lossy() { return false; }
    int64_t bytes_per_pixel() const {
        return (2 * colours() + (has_alpha() ? 1 : 0)) * (has_16_bits() ? 2 : 1);
    }

    Palette palette() const {
        Palette colours(has_palette() ? palette_.size() / 3 : 0);
        for (size_t at = 0; at < 3 * colours.size(); ++at)
            colours[at / 3][at % 3] = unsigned_data(palette_)[at];
        return colours;
    }

    // A chunk whose name starts in lower case can be done without.
    void verify() const {
        for_each_chunk([](Bytes chunk, size_t checksum) {
            if (chunk[0] < 'a' && crc32_z(0, unsigned_data(chunk), chunk.size()) != checksum)
                throw bad_input("it fails its checksum");
        });
    }

    Image decode(const ImageDecoding& how) const {
        if (has_palette() && how.keeps_indices) return decode_as<uint8_t>(1, true);
        const int64_t channels = colours() + (has_alpha() && how.blends_alpha ? 1 : 0);
        if (has_16_bits() && how.keeps_16_bits) return decode_as<uint16_t>(channels);
        return decode_as<uint8_t>(channels);
    }

private:
    static constexpr size_t signature_bytes = 8;

    int64_t colours() const { return (number_at(file_, 25, 1) & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1; }
    bool has_palette() const { return number_at(file_, 25, 1) == PNG_COLOR_TYPE_PALETTE; }
    bool has_alpha() const {
        return (number_at(file_, 25, 1) & PNG_COLOR_MASK_ALPHA) != 0 || has_colour_key_;
    }

    template <class Sample>
    Raster<Sample> decode_as(int64_t channels, bool keeps_indices = false) const {
        Raster<Sample> image(size(), channels);
        PngDecoder(file_, keeps_indices).decode(image);
        return image;
    }

    /// With its name before its data.
    template <class Visitor>
    void for_each_chunk(Visitor visit) const {
        for (Bytes rest = file_.substr(signature_bytes);;) {
            const size_t length = number_at(rest, 0, 4);
            if (rest.size() < length + 12) throw cut_short();
            if (rest.substr(4, 4) == "IEND") return;
            visit(rest.substr(4, length + 4), number_at(rest, length + 8, 4));
            rest.remove_prefix(length + 12);
        }
    }

    Bytes file_;
    Orientation orientation_;
    Bytes palette_;
    bool has_colour_key_ = false;
};

template <class Visitor>
auto with_format(std::span<const std::byte> file, Visitor visit) {
    const Bytes bytes = as_text(file);
    const std::optional<std::string_view> format = image_format_of(bytes);
    if (format == "JPEG") return visit(Jpeg(bytes));
    if (format == "PNG") return visit(Png(bytes));
    if (format == "WebP") return visit(Webp(bytes));
    if (format == "TIFF") return visit(Tiff(bytes));
    if (format == "BMP") return visit(Bmp(bytes));
    if (format) throw bad_input("it is {}", *format);
    throw bad_input("{}", failed_download(bytes).value_or("it is not JPEG, PNG, WebP, TIFF or BMP"));
}

}  // namespace

bool is_image(std::span<const std::byte> file) { return image_format_of(as_text(file)).has_value(); }

ImageFacts inspect_image(std::span<const std::byte> file) {
    return with_format(file, [&](const auto& format) {
        format.verify();
        const auto [height, width] = format.size();
        // Each pixel counts twice, since turning an image or changing its colours makes a second one.
        // Decoders keep some rows, and filters some weights for each row and column.
        const int64_t bytes = height * width * format.bytes_per_pixel() + 256 * (height + width);
        return ImageFacts{format.orientation().turn(format.size()), bytes + std::ssize(file),
                          format.has_16_bits()};
    });
}

Image decode_image(std::span<const std::byte> file, ImageDecoding how) {
    return with_format(file, [&](const auto& format) {
        const Orientation orientation = format.orientation();
        how.at_least = orientation.turn(how.at_least);
        Image image = format.decode(how);
        const auto finish = [&](auto& raster) {
            if (raster.channels % 2 == 0) raster = blended(raster);
            if (how.grey && raster.channels > 1) raster = grey_of(raster);
            if (orientation.turns()) raster = orientation.turn(raster);
        };
        std::visit(finish, image);
        return image;
    });
}

StoredImage decode_as_stored(std::span<const std::byte> file) {
    return with_format(file, [&](const auto& format) {
        StoredImage image{format.decode({.at_least = format.size(), .keeps_indices = true}), format.palette(),
                          format.is_lossy()};
        if (const Orientation orientation = format.orientation(); orientation.turns())
            std::visit([&](auto& raster) { raster = orientation.turn(raster); }, image.pixels);
        return image;
    });
}

}  // namespace ortrain
