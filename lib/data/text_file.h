#pragma once

#include "base/files.h"
#include "data/reading.h"

namespace ortrain {

/// A file of text as UTF-8, without a byte order mark. It may be stored in another encoding, and with
/// gzip.
class TextFile {
public:
    /// Binary contents are an Error, and so is text that is not in its encoding.
    TextFile(const MappedFile& file, Reading& reading);
    TextFile(const TextFile&) = delete;
    TextFile& operator=(const TextFile&) = delete;

    std::string_view text() const { return text_; }

private:
    MappedFile file_;
    std::string unpacked_;  ///< empty without gzip
    std::string decoded_;   ///< empty for UTF-8
    std::string_view text_;
};

}  // namespace ortrain
