#include "report/log_file.h"

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace ortrain {

LogFile::LogFile(std::filesystem::path path, const char* mode)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), mode)) {
    if (file_) return;
    throw bad_input("cannot write {}: {}; choose a folder that exists and is writable", path_.string(),
                    std::strerror(errno));
}

void LogFile::append(std::string_view bytes) {
    std::fseek(file_.get(), 0, SEEK_END);  // it may have been cut. This fails only on a pipe, which cannot be
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() &&
        std::fflush(file_.get()) == 0)
        return;
    throw over_limit("cannot write {}: {}; free some space or write elsewhere", path_.string(),
                     std::strerror(errno));
}

}  // namespace ortrain
