#include "formats/image_bmp.h"

#include <sys/mman.h>
#include <turbojpeg.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/descriptor.h"
#include "base/sizes.h"

namespace ortrain::decoders {
namespace {

// Where the headers have their fields.
constexpr size_t pixels_at = 10;
constexpr size_t header_size_at = 14;
constexpr size_t width_at = 18;
constexpr size_t height_at = 22;
constexpr size_t bits_at = 28;
constexpr size_t compression_at = 30;
constexpr size_t masks_at = 54;

constexpr int64_t plain_header_size = 40;
constexpr int64_t bit_fields = 3;

}  // namespace

Bmp::Bmp(Bytes file) : file_(file) {
    if (file.size() < masks_at) throw cut_short();
    if (field(header_size_at) < plain_header_size) throw bad_input("it is a BMP of OS/2");
    const int64_t height = static_cast<int32_t>(field(height_at));
    size_ = {std::abs(height), static_cast<int32_t>(field(width_at))};
    is_top_down_ = height < 0;
    check_size(size_);
    const int64_t bits = field(bits_at, 2);
    if (bits != 8 && bits != 24 && bits != 32) throw bad_input("it is a BMP with {}-bit pixels", bits);
    const bool has_usual_fields = field(compression_at) == bit_fields && field(masks_at) == 0xFF0000 &&
                                  field(masks_at + 4) == 0xFF00 && field(masks_at + 8) == 0xFF;
    if (field(compression_at) != 0 && !has_usual_fields) throw bad_input("it is a compressed BMP");
    if (field(pixels_at) < field(header_size_at) + int64_t{header_size_at})
        throw bad_input("its header is damaged");
}

int64_t Bmp::field(size_t at, size_t bytes) const {
    return static_cast<int64_t>(number_at(file_, at, bytes, std::endian::little));
}

void Bmp::verify() const {
    const int64_t row_bytes = align_up(size_.width * field(bits_at, 2) / 8, 4);
    if (field(pixels_at) + size_.height * row_bytes > std::ssize(file_)) throw cut_short();
}

/// As Windows 3 had it, which is all that the library knows. Later ones add nothing that matters here.
std::string Bmp::plain_header() const {
    std::string header(file_.substr(0, masks_at));
    const auto set = [&](size_t at, int64_t number) {
        for (size_t byte = 0; byte < 4; ++byte) header[at + byte] = static_cast<char>(number >> (8 * byte));
    };
    set(pixels_at, field(pixels_at) - field(header_size_at) + plain_header_size);
    set(header_size_at, plain_header_size);
    set(height_at, size_.height);
    set(compression_at, 0);
    return header;
}

Image Bmp::decode(const ImageDecoding& /*how*/) const {
    verify();
    // The library reads only files that have a name.
    const Descriptor copy(memfd_create("bmp", MFD_CLOEXEC));
    const std::string header = plain_header();
    for (const Bytes part : {Bytes(header), file_.substr(header_size_at + field(header_size_at))}) {
        if (write(copy.number(), part.data(), part.size()) != std::ssize(part)) throw std::bad_alloc();
    }
    const std::unique_ptr<void, void (*)(tjhandle)> library(tj3Init(TJINIT_COMPRESS), tj3Destroy);
    if (!library) throw std::bad_alloc();
    tj3Set(library.get(), TJPARAM_BOTTOMUP, is_top_down_ ? 1 : 0);
    int width = 0;
    int height = 0;
    int format = TJPF_RGB;
    const std::string path = fmt::format("/proc/self/fd/{}", copy.number());
    const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
        tj3LoadImage8(library.get(), path.c_str(), &width, 1, &height, &format), tj3Free);
    if (!pixels) throw bad_input("{}", tj3GetErrorStr(library.get()));
    Raster8 image({height, width}, 3);
    std::copy_n(pixels.get(), image.samples.size(), image.row(0));
    return image;
}

}  // namespace ortrain::decoders
