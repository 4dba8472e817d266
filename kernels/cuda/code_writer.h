#pragma once

#include <fmt/format.h>

#include <string>

namespace ortrain::cuda {

/// The body of a kernel, line by line.
class CodeWriter {
public:
    const std::string& code() const { return code_; }

    template <class... Args>
    void line(fmt::format_string<Args...> format, Args&&... args) {
        code_ += std::string(4 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + '\n';
    }

    template <class... Args>
    void open(fmt::format_string<Args...> format, Args&&... args) {
        line("{} {{", fmt::format(format, std::forward<Args>(args)...));
        ++depth_;
    }

    void close() {
        --depth_;
        line("}}");
    }

private:
    std::string code_;
    size_t depth_ = 1;
};

}  // namespace ortrain::cuda
