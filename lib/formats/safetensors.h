#pragma once

#include "base/files.h"
#include "formats/npz.h"

namespace ortrain {

struct Safetensors {
    using Metadata = std::map<std::string, std::string>;

    Arrays arrays;
    Metadata metadata;
};

/// Whether a file starts as a .safetensors file does. It takes 9 bytes to tell.
bool is_safetensors(std::span<const std::byte> bytes);

/// Tensors stay mapped in the file, but for booleans and those that it leaves unaligned, which are copied.
/// The format has no checksum, so only damage to the header or the length is an Error.
Safetensors open_safetensors(const std::filesystem::path& path);
Arrays read_safetensors(const std::filesystem::path& path);

struct TensorEntry {
    std::string name;
    DType dtype;
    Extents shape;
};

/// Writes a file whole or not at all, without holding its tensors. They lie in the entries' order with no
/// gaps, so all are aligned if those with wider elements come first.
class SafetensorsWriter {
public:
    SafetensorsWriter(const std::filesystem::path& path, const std::vector<TensorEntry>& entries,
                      const Safetensors::Metadata& metadata = {});

    /// The entries' bytes in order, in any pieces.
    void write(std::span<const std::byte> bytes);

    /// Once every byte is written.
    void commit();

private:
    AtomicFile file_;
    int64_t unwritten_ = 0;
};

void write_safetensors(const std::filesystem::path& path, const Arrays& arrays,
                       const Safetensors::Metadata& metadata = {});

}  // namespace ortrain
