#include "formats/image_bmp.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"

namespace ortrain::decoders {
namespace {

// Where the headers have their fields.
constexpr size_t pixels_at = 10;
constexpr int64_t header_size_at = 14;
constexpr size_t width_at = 18;
constexpr size_t height_at = 22;
constexpr size_t bits_at = 28;
constexpr size_t compression_at = 30;
constexpr size_t pixel_bytes_at = 34;
constexpr size_t masks_at = 54;

constexpr int64_t plain_header_size = 40;
constexpr int64_t header_size_with_alpha = 56;

// The compressions.
constexpr int64_t none = 0;
constexpr int64_t runs_of_8_bits = 1;
constexpr int64_t runs_of_4_bits = 2;
constexpr int64_t bit_fields = 3;

bool is_known(int64_t compression, int64_t bits) {
    switch (compression) {
        case none: return bits == 1 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32;
        case runs_of_8_bits: return bits == 8;
        case runs_of_4_bits: return bits == 4;
        case bit_fields: return bits == 16 || bits == 24 || bits == 32;
        default: return false;
    }
}

/// Each byte has its first index in its highest bits.
uint8_t index_at(Bytes packed, int64_t place, int64_t bits) {
    return unsigned_data(packed)[place * bits / 8] >> (8 - bits - place * bits % 8) & ((1 << bits) - 1);
}

uint8_t level_of(uint32_t pixel, uint32_t mask) {
    if (mask == 0) return 0;
    const int shift = std::countr_zero(mask);
    const uint64_t level = (pixel & mask) >> shift;
    return mask >> shift == Raster8::white ? level : level * Raster8::white / (mask >> shift);
}

Raster8 looked_up(const Raster8& indices, const Palette& palette) {
    Raster8 image(indices.size, 3);
    uint8_t* to = image.row(0);
    for (const uint8_t index : indices.samples) to = std::ranges::copy(palette[index], to).out;
    return image;
}

}  // namespace

Bmp::Bmp(Bytes file) : file_(file), bits_(field(bits_at, 2)) {
    if (file.size() < masks_at) throw cut_short();
    if (field(header_size_at) < plain_header_size) throw bad_input("it is a BMP of OS/2");
    const int64_t height = static_cast<int32_t>(field(height_at));
    size_ = {std::abs(height), static_cast<int32_t>(field(width_at))};
    is_top_down_ = height < 0;
    check_size(size_);
    if (!is_known(field(compression_at), bits_))
        throw bad_input("it is a BMP with {}-bit pixels in compression {}", bits_, field(compression_at));
    if (field(pixels_at) < header_size_at + field(header_size_at)) throw bad_input("its header is damaged");
    if (field(pixels_at) > std::ssize(file)) throw cut_short();
    pixels_ = file.substr(field(pixels_at));
}

int64_t Bmp::field(size_t at, size_t bytes) const {
    return static_cast<int64_t>(number_at(file_, at, bytes, std::endian::little));
}

bool Bmp::has_runs() const { return has_palette() && field(compression_at) != none; }

int64_t Bmp::row_bytes() const { return align_up(size_.width * bits_, 32) / 8; }

/// It lies between the header and the pixels. The indices that it lacks are black.
Palette Bmp::palette() const {
    Palette colours(has_palette() ? 1 << bits_ : 0);
    int64_t at = header_size_at + field(header_size_at);
    for (auto& colour : colours) {
        if (at + 4 > field(pixels_at)) break;
        std::reverse_copy(unsigned_data(file_) + at, unsigned_data(file_) + at + 3, colour.begin());
        at += 4;
    }
    return colours;
}

std::array<uint32_t, 4> Bmp::masks() const {
    if (field(compression_at) == none && bits_ == 16) return {0x7C00, 0x3E0, 0x1F, 0};
    if (field(compression_at) == none) return {0xFF0000, 0xFF00, 0xFF, 0};
    const auto mask = [&](size_t channel) { return static_cast<uint32_t>(field(masks_at + 4 * channel)); };
    return {mask(0), mask(1), mask(2), field(header_size_at) >= header_size_with_alpha ? mask(3) : 0};
}

void Bmp::verify() const {
    if ((has_runs() ? field(pixel_bytes_at) : size_.height * row_bytes()) > std::ssize(pixels_))
        throw cut_short();
}

Raster8 Bmp::read_indices() const {
    Raster8 indices(size_, 1);
    for (int64_t y = 0; y < size_.height; ++y) {
        const Bytes from = pixels_.substr(y * row_bytes());
        uint8_t* const to = indices.row(upright(y));
        for (int64_t x = 0; x < size_.width; ++x) to[x] = index_at(from, x, bits_);
    }
    return indices;
}

/// Pairs of bytes: a count and the byte that repeats, or 0 and an escape. A larger escape counts the indices
/// that follow as they are. Pixels that are left out have index 0.
Raster8 Bmp::read_runs() const {
    constexpr int end_of_row = 0;
    constexpr int end_of_image = 1;
    constexpr int jump = 2;
    Bytes rest = pixels_;
    const auto take = [&](int64_t bytes) {
        if (bytes > std::ssize(rest)) throw cut_short();
        return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
    };
    const auto next = [&] { return *unsigned_data(take(1)); };

    Raster8 indices(size_, 1);
    int64_t x = 0;
    int64_t y = 0;
    const auto put = [&](Bytes packed, int64_t count) {
        const int64_t period = std::ssize(packed) * 8 / bits_;
        for (int64_t at = 0; at < count && x < size_.width; ++at)
            indices.row(upright(y))[x++] = index_at(packed, at % period, bits_);
    };
    while (y < size_.height) {
        if (const int count = next(); count > 0) {
            put(take(1), count);
        } else if (const int escape = next(); escape == end_of_row) {
            x = 0;
            ++y;
        } else if (escape == end_of_image) {
            break;
        } else if (escape == jump) {
            x += next();
            y += next();
        } else {
            put(take(align_up(escape * bits_, 16) / 8), escape);
        }
    }
    return indices;
}

Raster8 Bmp::read_colours(bool keeps_alpha) const {
    const std::array<uint32_t, 4> masks = this->masks();
    const int64_t bytes = bits_ / 8;
    Raster8 image(size_, keeps_alpha && masks[3] != 0 ? 4 : 3);
    for (int64_t y = 0; y < size_.height; ++y) {
        const Bytes from = pixels_.substr(y * row_bytes());
        uint8_t* to = image.row(upright(y));
        for (int64_t x = 0; x < size_.width; ++x) {
            const uint32_t pixel = number_at(from, x * bytes, bytes, std::endian::little);
            for (int64_t channel = 0; channel < image.channels; ++channel)
                *to++ = level_of(pixel, masks[channel]);
        }
    }
    return image;
}

Image Bmp::decode(const ImageDecoding& how) const {
    verify();
    if (!has_palette()) return read_colours(how.blends_alpha);
    Raster8 indices = has_runs() ? read_runs() : read_indices();
    if (how.keeps_indices) return indices;
    return looked_up(indices, palette());
}

}  // namespace ortrain::decoders
