#pragma once

#include <string>
#include <string_view>

#include "formats/spill_buffer.h"

namespace ortrain {

/// A file of text as UTF-8, without a byte order mark. It may be stored in another encoding, and with
/// gzip.
class TextFile {
public:
    /// Binary contents are an Error, and so is text that is not in its encoding.
    TextFile(const MappedFile& file, const std::string& encoding);
    TextFile(const TextFile&) = delete;
    TextFile& operator=(const TextFile&) = delete;

    std::string_view text() const { return text_; }

    /// The most memory that it takes, if each pass goes through a PageWindow.
    int64_t peak_bytes() const;

private:
    MappedFile file_;       ///< or what it unpacked to, if that is long
    SpillBuffer unpacked_;  ///< empty without gzip
    std::string decoded_;   ///< empty for UTF-8
    std::string_view text_;
};

}  // namespace ortrain
