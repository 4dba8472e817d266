#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

/// Each of ortrain's readers, as a function of a file's bytes. It goes on to use what was read, as a command
/// would.
namespace ortrain::fuzz {

/// It may throw an Error, and nothing else.
using Reader = void (*)(std::string_view file);

/// By the name that scripts/fuzz takes, which is also that of its folder in testdata/fuzz.
const std::map<std::string, Reader, std::less<>>& readers();

/// Runs one use of a file, for which an Error is as good an end as any.
void attempt(const std::function<void()>& use);

void read_model(std::string_view file);

/// Only its first part, which makes for several times as many tries.
void import_model(std::string_view file);

}  // namespace ortrain::fuzz
