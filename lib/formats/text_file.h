#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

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

    /// The most memory that it has taken. A string is copied as it grows.
    int64_t peak_bytes() const { return file_.text().size() + 2 * (unpacked_.size() + decoded_.size()); }

private:
    MappedFile file_;
    std::string unpacked_;  ///< empty without gzip
    std::string decoded_;   ///< empty for UTF-8
    std::string_view text_;
};

}  // namespace ortrain
