#pragma once

#include <vector>

#include "base/testing.h"

namespace ortrain::testing {

/// Every truncation of `file`, and every way to flip the low bit, the high bit or all bits of one byte.
inline std::vector<std::string> damaged_copies(const std::string& file) {
    std::vector<std::string> copies;
    for (size_t at = 0; at < file.size(); ++at) {
        copies.push_back(file.substr(0, at));
        for (const char bits : {'\x01', '\x80', '\xff'}) copies.emplace_back(file)[at] ^= bits;
    }
    return copies;
}

/// Calls `check` on the path of each damaged copy. It may throw only an Error that names the file.
template <class Check>
void for_each_damaged(const std::string& file, Check check) {
    const ScratchFolder folder;
    for (const std::string& copy : damaged_copies(file)) {
        const std::filesystem::path path = folder.write("sample", copy);
        try {
            check(path);
        } catch (const Error& error) {
            const std::string message = error.what();
            CAPTURE(message);
            REQUIRE(error.fault() == Fault::BadInput);
            REQUIRE(message.starts_with(path.string()));
        }
    }
}

}  // namespace ortrain::testing
