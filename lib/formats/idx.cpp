#include "formats/idx.h"

#include <zlib.h>

#include "base/files.h"
#include "formats/stream.h"

namespace ortrain {
namespace {

Error not_idx() { return bad_input("it is not an IDX file; name one, or an .npz file"); }

DType element_type(int64_t code) {
    switch (code) {
        case 0x08: return DType::U8;
        case 0x09: return DType::I8;
        case 0x0b: return DType::I16;
        case 0x0c: return DType::I32;
        case 0x0d: return DType::F32;
        case 0x0e: return DType::F64;
        default: throw not_idx();
    }
}

// Two zero bytes, the type, the rank, the extents and the elements, all big-endian.
Tensor parse(Stream& stream) {
    const std::vector<int64_t> magic = stream.read(DType::U8, {4}, std::endian::big).integers();
    if (magic[0] != 0 || magic[1] != 0) throw not_idx();
    const DType dtype = element_type(magic[2]);
    const Extents shape = stream.read(DType::U32, {magic[3]}, std::endian::big).integers();
    Tensor tensor = stream.read(dtype, shape, std::endian::big);
    stream.finish();
    return tensor;
}

int64_t read_some(gzFile file, std::span<std::byte> buffer) {
    const int count = gzread(file, buffer.data(), std::min<size_t>(buffer.size(), 1 << 30));
    int status = Z_OK;
    gzerror(file, &status);
    if (status != Z_OK) {
        throw bad_input("it is {}; copy or download it again",
                        status == Z_BUF_ERROR ? "cut short" : "damaged");
    }
    return count;
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
    const MappedFile mapped(path);
    try {
        // zlib passes a file through unchanged where it is not compressed.
        const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
        if (!file) throw bad_input("it cannot be opened; check the path");
        const bool plain = gzdirect(file.get()) != 0;
        Stream stream([&](std::span<std::byte> buffer) { return read_some(file.get(), buffer); },
                      std::ssize(mapped.bytes()) * (plain ? 1 : best_deflate_ratio),
                      plain ? mapper_of(mapped, [&] { return gztell(file.get()); }) : nullptr);
        return parse(stream);
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

}  // namespace ortrain
