#include "kernels/cuda/compiler.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "kernels/cuda/embedded.h"
#include "kernels/cuda/libraries/nvrtc.h"
#include "kernels/cuda/status.h"

namespace ortrain::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult status, std::string_view call) {
    if (status != NVRTC_SUCCESS) throw failure(call, nvrtcGetErrorString(status));
}

void destroy_program(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

constexpr size_t digest_size = 32;

std::string digest(std::string_view text) {
    const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// Empty if the process has no home.
fs::path cache_folder() {
    const auto variable = [](const char* name) {
        const char* value = std::getenv(name);
        return fs::path(value != nullptr ? value : "");
    };
    if (fs::path chosen = variable("ORTRAIN_KERNEL_CACHE"); !chosen.empty()) return chosen;
    if (const fs::path cache = variable("XDG_CACHE_HOME"); !cache.empty()) return cache / "ortrain/kernels";
    const fs::path home = variable("HOME");
    return home.empty() ? home : home / ".cache/ortrain/kernels";
}

/// A file is the image's digest and then the image. The driver would trust a damaged one.
std::optional<std::string> read_cached(const fs::path& path) try {
    if (std::error_code ignored; !fs::exists(path, ignored)) return std::nullopt;
    const MappedFile file(path);
    const std::string_view text = file.text();
    if (text.size() <= digest_size || !text.starts_with(digest(text.substr(digest_size))))
        return std::nullopt;
    return std::string(text.substr(digest_size));
} catch (const Error&) {
    return std::nullopt;
}

bool write_cached(const fs::path& path, const std::string& image) try {
    std::error_code ignored;
    fs::create_directories(path.parent_path(), ignored);
    AtomicFile file(path);
    file.write(digest(image) + image);
    file.commit();
    return true;
} catch (const Error&) {
    return false;
}

}  // namespace

Compiler::Compiler(int architecture) : cache_(cache_folder()) {
    int count = 0;
    CHECKED(nvrtcGetNumSupportedArchs, &count);
    std::vector<int> known(count);
    CHECKED(nvrtcGetSupportedArchs, known.data());
    std::erase_if(known, [&](int other) { return other > architecture; });
    ensure(!known.empty(), "the GPU is older than NVRTC allows");
    makes_ptx_ = known.back() != architecture;

    // A fused multiply-add would round a value differently in each kernel that computes it.
    options_ = {fmt::format("--gpu-architecture={}_{}", makes_ptx_ ? "compute" : "sm", known.back()),
                "--std=c++20", "--device-as-default-execution-space", "--fmad=false"};

    int major = 0;
    int minor = 0;
    CHECKED(nvrtcVersion, &major, &minor);
    std::string all = fmt::format("{}.{} {}", major, minor, options_);
    for (const DeviceHeader& header : device_headers()) all += header.text;
    fingerprint_ = digest(all);
}

Compiler::Image Compiler::compile(const std::string& source) const {
    if (cache_.empty()) return {run_nvrtc(source)};
    const fs::path path = cache_ / digest(fingerprint_ + source);
    if (auto cached = read_cached(path)) return {std::move(*cached)};
    Image image{run_nvrtc(source)};
    if (!write_cached(path, image.code)) {
        image.warning = fmt::format(
            "cannot write to {}, so every run compiles its GPU kernels again; set ORTRAIN_KERNEL_CACHE to "
            "another folder",
            cache_.string());
    }
    return image;
}

std::string Compiler::run_nvrtc(const std::string& source) const {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const DeviceHeader& header : device_headers()) {
        names.push_back(header.name);
        texts.push_back(header.text);
    }
    Owned<nvrtcProgram, destroy_program> program;
    CHECKED(nvrtcCreateProgram, program.slot(), source.c_str(), "kernel.cu", std::ssize(names), texts.data(),
            names.data());

    std::vector<const char*> options;
    for (const std::string& option : options_) options.push_back(option.c_str());
    const nvrtcResult status = nvrtcCompileProgram(program, std::ssize(options), options.data());
    size_t size = 0;
    if (status != NVRTC_SUCCESS) {
        CHECKED(nvrtcGetProgramLogSize, program, &size);
        std::string log(size, '\0');
        CHECKED(nvrtcGetProgramLog, program, log.data());
        if (status == NVRTC_ERROR_COMPILATION)
            bug(fmt::format("NVRTC refused a kernel: {}\n{}", log.c_str(), source));
        if (status == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE) {
            throw unsupported(
                "NVRTC cannot load the libnvrtc-builtins that belongs beside {}; install {} again",
                nvidia::nvrtc.file, nvidia::nvrtc.name);
        }
        throw failure("nvrtcCompileProgram", fmt::format("{} {}", nvrtcGetErrorString(status), log.c_str()));
    }
    makes_ptx_ ? CHECKED(nvrtcGetPTXSize, program, &size) : CHECKED(nvrtcGetCUBINSize, program, &size);
    std::string code(size, '\0');
    makes_ptx_ ? CHECKED(nvrtcGetPTX, program, code.data()) : CHECKED(nvrtcGetCUBIN, program, code.data());
    return code;
}

}  // namespace ortrain::cuda
