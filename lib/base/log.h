#pragma once

#include <functional>
#include <string>

namespace ortrain {

/// Where the library says what it chose and what it doubts, a sentence at a time. It never prints.
struct Log {
    using Sink = std::function<void(const std::string&)>;

    Sink note = [](const std::string&) {};
    Sink warn = [](const std::string&) {};
};

}  // namespace ortrain
