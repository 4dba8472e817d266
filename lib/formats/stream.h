#pragma once

#include <bit>
#include <functional>
#include <span>

#include "base/files.h"
#include "base/tensor.h"

namespace ortrain {

/// Deflate never shrinks data by more than this, which bounds what a compressed file can claim to hold.
constexpr int64_t best_deflate_ratio = 1032;

/// An Error if so much cannot be held in memory.
void check_unpacked_size(int64_t bytes);

/// Bytes that are read once, in order, from a file that may be damaged or lie about its contents.
class Stream {
public:
    /// Fills some of a buffer and returns how much, or 0 at the end.
    using Source = std::function<int64_t(std::span<std::byte>)>;

    /// Where the source's next bytes lie in a mapped file, if so many lie there as they are. Else null.
    using Mapper = std::function<std::shared_ptr<std::byte>(int64_t bytes)>;

    /// `most` bounds what `source` can give. Nothing larger is ever allocated on a header's word.
    Stream(Source source, int64_t most, Mapper mapper = nullptr)
        : source_(std::move(source)), most_(most), mapper_(std::move(mapper)) {}

    /// The next bytes, as a tensor, which stays in the file if it is large. Running out is an Error.
    Tensor read(DType dtype, Extents shape, std::endian order);

    /// An Error if the source cannot have so many bytes left.
    void expect(int64_t bytes) const;

    /// Bytes left over are an Error. Reaching the end is also what makes a source verify its checksum.
    void finish();

private:
    void fill(std::span<std::byte> buffer, int64_t needed);

    Source source_;
    int64_t most_;
    Mapper mapper_;
};

/// For a source that reads a file as it is, and is at `position()` in it.
Stream::Mapper mapper_of(const MappedFile& file, std::function<int64_t()> position);

}  // namespace ortrain
