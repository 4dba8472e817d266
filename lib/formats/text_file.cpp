#include "formats/text_file.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/page_window.h"
#include "formats/encoding.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

/// Text packs about 5 to 1. What packs far better is refused early, before it has filled the disk.
void check_ratio(int64_t unpacked, int64_t packed) {
    constexpr int64_t always_taken = 32 << 20;
    constexpr int64_t best_ratio = 250;
    if (unpacked > always_taken && unpacked > best_ratio * packed)
        throw bad_input("it unpacks to over {} times its size; unpack it with gunzip first", best_ratio);
}

SpillBuffer gunzipped(std::string_view packed) {
    PageWindow window(packed);
    const int64_t packed_bytes = std::ssize(packed);
    z_stream stream{};
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
    const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
    SpillBuffer text;
    std::string piece(1 << 16, 0);
    for (int status = Z_OK; status != Z_STREAM_END || !packed.empty();) {
        if (status == Z_STREAM_END) inflateReset(&stream);  // files that were joined with cat
        stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
        stream.avail_in = std::min(packed.size(), piece.size());
        stream.next_out = reinterpret_cast<Bytef*>(piece.data());
        stream.avail_out = piece.size();
        status = inflate(&stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            throw bad_input("its gzip data is damaged or cut short; copy it again");
        packed.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - packed.data());
        window.move_to(packed);
        text.append(std::as_bytes(std::span(piece).first(piece.size() - stream.avail_out)));
        check_ratio(text.size(), packed_bytes - std::ssize(packed));
    }
    return text;
}

void refuse_zero_bytes(std::string_view text) {
    const size_t zero = find_through_window(text, '\0');
    if (zero == std::string_view::npos) return;
    const std::string_view before = text.substr(0, zero);
    const int64_t line = 1 + std::ranges::count(before, '\n');
    if (line > 1 && text::first_invalid_byte(before) == std::string_view::npos)
        throw bad_input("line {}: it holds a zero byte, which text does not; remove it", line);
    throw bad_input(
        "it is in no format that ortrain reads; name a folder of images, a CSV, JSON Lines or text file, or "
        "an .npz, .npy, .safetensors or IDX file. For UTF-16 with no byte order mark, add --encoding "
        "utf-16le or utf-16be");
}

}  // namespace

TextFile::TextFile(const MappedFile& file, const std::string& encoding) : file_(file), text_(file.text()) {
    if (const auto cause = failed_download(text_); cause && !text_.empty()) throw bad_input("{}", *cause);
    if (text_.starts_with("\x1f\x8b")) {
        unpacked_ = gunzipped(text_);
        evict_pages(file.bytes());
        if (unpacked_.has_spilled()) file_ = unpacked_.map();
        text_ = unpacked_.has_spilled() ? file_.text() : as_text(unpacked_.resident());
    }
    // A binary file is no UTF-8 either, but its user has no use for that advice.
    if (encoding_of(text_, encoding).empty()) refuse_zero_bytes(text_);
    text_ = decode_text(text_, encoding, decoded_);
    refuse_zero_bytes(decoded_);
    if (text_.ends_with('\x1A')) text_.remove_suffix(1);  // how DOS ended a file
}

// What grows is copied as it does.
int64_t TextFile::peak_bytes() const {
    const int64_t unpacking = std::min(unpacked_.size(), SpillBuffer::usual_resident);
    if (!decoded_.empty()) return std::ssize(file_.text()) + 2 * (unpacking + std::ssize(decoded_));
    return std::min(std::ssize(file_.text()), PageWindow::most_bytes) + 2 * unpacking;
}

}  // namespace ortrain
