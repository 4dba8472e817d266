#include "formats/image_formats.h"

#include <algorithm>
#include <array>

#include "text/unicode.h"

namespace ortrain {
namespace {

using namespace std::string_view_literals;

/// A '?' stands for any byte.
struct Signature {
    std::string_view start;
    std::string_view format;
};

constexpr auto signatures = std::to_array<Signature>({
    {"\xFF\xD8\xFF", "JPEG"},
    {"\x89PNG\r\n\x1A\n", "PNG"},
    {"GIF87a", "GIF"},
    {"GIF89a", "GIF"},
    {"BM????\0\0\0\0"sv, "BMP"},
    {"II*\0"sv, "TIFF"},
    {"MM\0*"sv, "TIFF"},
    {"II+\0\x08\0"sv, "TIFF"},
    {"MM\0+\0\x08"sv, "TIFF"},
    {"RIFF????WEBP", "WebP"},
    {"????ftyphei", "HEIC"},
    {"????ftypmif1", "HEIC"},
    {"????ftypavi", "AVIF"},
    {"\0\0\0\x0CjP  "sv, "JPEG 2000"},
    {"\xFF\x4F\xFF\x51", "JPEG 2000"},
    {"\0\0\0\x0CJXL "sv, "JPEG XL"},
    {"8BPS\0"sv, "Photoshop"},
    {"v/1\x01", "OpenEXR"},
});

constexpr auto extensions = std::to_array<std::string_view>(
    {".apng", ".arw", ".avif", ".bmp",  ".cr2", ".cr3",  ".dcm", ".dib",  ".dicom", ".dng", ".exr", ".fits",
     ".gif",  ".hdr", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe",  ".jpeg",  ".jpg", ".jxl", ".mpo",
     ".nef",  ".orf", ".pam",  ".pbm",  ".pcx", ".pfm",  ".pgm", ".png",  ".pnm",   ".ppm", ".psd", ".qoi",
     ".raf",  ".ras", ".rw2",  ".sgi",  ".svg", ".tga",  ".tif", ".tiff", ".webp",  ".xbm", ".xpm"});

bool matches(std::string_view contents, std::string_view start) {
    return std::ranges::equal(contents.substr(0, start.size()), start,
                              [](char has, char wanted) { return wanted == '?' || has == wanted; });
}

/// "P6", then a comment or a width and a height. A table may start with "P6" too.
bool is_netpbm(std::string_view contents) {
    constexpr size_t longest_width = 10;
    if (contents.size() < 4 || contents[0] != 'P' || contents[1] < '1' || contents[1] > '6') return false;
    if (contents[2] != '\n' && contents[2] != ' ') return false;
    const std::string_view rest = contents.substr(3, longest_width);
    const size_t digits = rest.find_first_not_of("0123456789");
    return digits != std::string_view::npos && rest[digits] == (digits > 0 ? ' ' : '#');
}

bool is_dicom(std::string_view contents) {
    constexpr size_t preamble = 128;
    return contents.size() > preamble && contents.substr(preamble).starts_with("DICM\x02\0"sv);
}

}  // namespace

std::optional<std::string_view> image_format_of(std::string_view contents) {
    for (const Signature& signature : signatures) {
        if (matches(contents, signature.start)) return signature.format;
    }
    if (is_netpbm(contents)) return "Netpbm";
    if (is_dicom(contents)) return "DICOM";
    return std::nullopt;
}

bool has_image_extension(const std::filesystem::path& path) {
    const std::string extension = path.extension().string();
    return text::first_invalid_byte(extension) == std::string::npos &&
           std::ranges::count(extensions, text::lowercase(text::without_trailing_space(extension))) > 0;
}

}  // namespace ortrain
