#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

namespace ortrain {

/// A file that grows as a run goes. Each piece is flushed, so that another program can follow.
class LogFile {
public:
    /// With one of fopen's modes.
    LogFile(std::filesystem::path path, const char* mode);

    void append(std::string_view bytes);

private:
    struct Closer {
        void operator()(std::FILE* file) const { std::fclose(file); }
    };

    std::filesystem::path path_;
    std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace ortrain
